// What is shown lives in the address's fragment, which no server is sent.

import { token } from "./api.js";

const PARTS = ["object", "state", "kind", "namespace", "text"];

export function address() {
  const found = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(PARTS.map((part) => [part, found.get(part) ?? ""]));
}

export function href(parts) {
  // A token that is pasted into the filter by mistake must not be shared either.
  const kept = PARTS.filter((part) => parts[part] && !(token() && parts[part].includes(token())));
  return `#${new URLSearchParams(kept.map((part) => [part, parts[part]]))}`.replaceAll("%2F", "/");
}

export function setAddress(parts, { replace = false } = {}) {
  const url = location.pathname + href(parts).replace(/^#$/, "");
  history[replace ? "replaceState" : "pushState"](null, "", url);
}

// That of the link which `hookop dev` prints. It is taken out of the address, so that nobody shares it by mistake.
export function takeLinkedToken() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked !== null) setAddress(address(), { replace: true });
  return linked;
}

// An object's key is its path under /v1/objects.
export function keyOf(object) {
  return `${object.resource}/${object.namespace ?? "-"}/${object.name}`;
}

export function partsOf(key) {
  const [resource, namespace = "-", ...name] = key.split("/");
  return { resource, namespace: namespace === "-" ? null : namespace, name: name.join("/") };
}
