// Making and updating nodes. Users' text reaches the page only as text nodes and attributes' values.

export const $ = (selector) => document.querySelector(selector);

// As in `element("p.error", {}, text)`. Children that are falsy are left out, and so are attributes that are.
export function element(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) if (value || value === "") node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

// Makes `parent` hold the like of `children`, and keeps each node that it can: focus and selection live in those.
export function update(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = present(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const old = spare.get(identity(fresh))?.shift();
    return old ? assimilate(old, fresh) : fresh;
  });
  for (const unused of spare.values()) for (const node of unused) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

export function isInView(node) {
  const { top, bottom, height } = node.getBoundingClientRect();
  return height > 0 && bottom > 0 && top < innerHeight;
}

function present(children) {
  return children.flat(Infinity).filter(Boolean);
}

function identity(node) {
  return `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0]}`;
}

// The reader opens and closes details, and steady.js sets styles.
const NOT_OURS = ["open", "style"];

function assimilate(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (NOT_OURS.includes(name) || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    update(old, ...fresh.childNodes);
  }
  return old;
}
