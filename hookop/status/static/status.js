// Users' text reaches the page only as text nodes, through `element`.

const BY_ATTENTION = ["unreadable", "paused", "failed", "retrying", "deleting", "behind", "converged", "unhandled"];
const ROWS_PER_KIND = 200;
const REFRESH_MS = 1500;

const $ = (selector) => document.querySelector(selector);
let objects = [];
let drawn = "";
let round = 0; // a refresh that a newer one has overtaken draws nothing
let timer;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function say(selector, message) {
  Object.assign($(selector), { textContent: message, hidden: !message });
}

async function ask(path, method = "GET", content = undefined) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}`, "Content-Type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(content) });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) {
    throw Object.assign(new Error(body.detail ?? `The server answered ${response.status}.`), { status: response.status });
  }
  return body;
}

async function allObjects() {
  const found = [];
  let next = "";
  do {
    const page = await ask(`v1/objects?${new URLSearchParams({ limit: 500, continue: next })}`);
    found.push(...page.items);
    next = page.continue;
  } while (next);
  return found.sort((a, b) => BY_ATTENTION.indexOf(a.state) - BY_ATTENTION.indexOf(b.state));
}

async function refresh() {
  clearTimeout(timer);
  const [mine, began] = [++round, performance.now()];
  if (!sessionStorage.token || document.hidden) return;
  try {
    const [replica, found] = await Promise.all([ask("v1/operator"), allObjects()]);
    if (mine !== round) return;
    const role = !replica.reconciling ? "standby" : replica.listed ? "reconciling" : "starting";
    $("#replica").textContent = `operator ${replica.name}, ${role}`;
    objects = found;
    say("#trouble", "");
    draw();
  } catch (error) {
    if (mine !== round) return;
    if (error.status === 401) return signIn("", error.message);
    say("#trouble", error.status ? error.message : "The operator does not answer. What is shown may be out of date.");
  }
  $("main").classList.toggle("stale", !$("#trouble").hidden);
  // A long list is read less often, so that an open tab keeps the server busy for a tenth of the time at most.
  timer = setTimeout(refresh, Math.max(REFRESH_MS, 9 * (performance.now() - began)));
}

function draw() {
  const words = $("#filter").value.toLowerCase().split(/\s+/);
  const shown = objects.filter((object) => {
    const text = [object.resource, `${object.namespace}/${object.name}`, object.state, object.error].join(" ");
    return words.every((word) => text.toLowerCase().includes(word));
  });
  const picture = JSON.stringify([objects, words]);
  if (picture === drawn) return; // drawing again would take away a selection and the focus
  drawn = picture;
  const counts = [...Map.groupBy(objects, (object) => object.state)];
  $("#counts").replaceChildren(...counts.map(([state, group]) => badge(state, `${group.length} ${state}`)));
  const kinds = [...Map.groupBy(shown, (object) => object.resource)].map(([resource, group]) => table(resource, group));
  $("#kinds").replaceChildren(...(kinds.length ? kinds : [element("p", { className: "quiet" }, "No objects.")]));
}

function table(resource, group) {
  const shown = group.slice(0, ROWS_PER_KIND);
  const ids = [...new Set(shown.flatMap((object) => object.handlers.map((handler) => handler.id)))];
  const heads = ["Object", "State", "Seq", ...ids].map((text) => element("th", { scope: "col" }, text));
  const head = element("thead", {}, element("tr", {}, ...heads, element("td")));
  const more = group.length - shown.length;
  return element(
    "section",
    {},
    element("h2", {}, resource),
    element("table", {}, head, ...shown.map((object) => rows(object, ids))),
    more && element("p", { className: "quiet" }, `And ${more} more. Use the filter to find one.`),
  );
}

function rows(object, ids) {
  const namespace = object.namespace && element("span", { className: "quiet" }, `${object.namespace}/`);
  const paused = object.state === "paused";
  const again = button("Run again", () => post(object, "reconcile", `run ${object.name} again`));
  const toggle = paused
    ? button("Unpause", () => post(object, "unpause", `unpause ${object.name}`))
    : button("Pause", () => pause(object));
  const summary = element(
    "tr",
    {},
    element("th", { scope: "row" }, namespace, object.name),
    element("td", {}, badge(object.state)),
    element("td", {}, String(object.seq)),
    ...ids.map((id) => cell(object.handlers.find((handler) => handler.id === id))),
    element("td", {}, again, toggle),
  );
  const error = element("td", { className: `error ${object.state}`, colSpan: ids.length + 4 }, object.error);
  const unchecked = object.unchecked.join(" ");
  const note = element("td", { className: "unchecked quiet", colSpan: ids.length + 4 }, unchecked);
  return element("tbody", {}, summary, object.error && element("tr", {}, error), unchecked && element("tr", {}, note));
}

function cell(handler) {
  if (!handler) return element("td");
  const next = handler.nextRetry && `next ${new Date(handler.nextRetry).toLocaleTimeString([], { hourCycle: "h23" })}`;
  const notes = [
    handler.seq !== handler.latestSeq && `seq ${handler.seq} of ${handler.latestSeq}`,
    handler.error && `${handler.attempts}×`,
    next,
  ];
  const note = element("small", { className: "quiet" }, notes.filter(Boolean).join(", "));
  return element("td", { title: handler.dueBecause ? `Due: ${handler.dueBecause}` : "" }, badge(handler.state), note);
}

function badge(state, text = state) {
  return element("span", { className: `state ${state}` }, text);
}

function button(label, act) {
  const node = element("button", {}, label);
  node.onclick = async () => {
    node.disabled = true;
    await act();
    node.disabled = false;
    refresh();
  };
  return node;
}

// A prompt, because a field in the row would be lost when the table is drawn again.
async function pause(object) {
  const reason = prompt(`Why pause ${object.name}?`);
  if (reason !== null) await post(object, "pause", `pause ${object.name}`, { reason });
}

async function post(object, action, what, content) {
  const path = [object.resource, object.namespace ?? "-", object.name].map(encodeURIComponent).join("/");
  try {
    await ask(`v1/objects/${path}/${action}`, "POST", content);
    say("#notice", "");
  } catch (error) {
    say("#notice", `Cannot ${what}: ${error.message}`);
  }
}

// An empty token signs out.
function signIn(token, message = "") {
  if (/[^\x21-\x7e]/.test(token)) return signIn("", "That is not a token.");
  if (token) sessionStorage.token = token;
  else delete sessionStorage.token;
  [objects, drawn] = [[], ""];
  for (const part of ["#counts", "#kinds", "#replica"]) $(part).replaceChildren();
  $("#token").value = "";
  $("#sign-in").hidden = Boolean(token);
  $("main").hidden = $("#sign-out").hidden = !token;
  say("#trouble", message);
  say("#notice", "");
  refresh();
}

// A fragment is never sent to a server. It is taken out of the address, so that nobody shares it by mistake.
function start() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) history.replaceState(null, "", location.pathname);
  signIn(linked ?? sessionStorage.token ?? "");
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn($("#token").value.trim());
};
$("#sign-out").onclick = () => signIn("");
$("#filter").oninput = draw;
document.onvisibilitychange = refresh;
window.onhashchange = start;
start();
