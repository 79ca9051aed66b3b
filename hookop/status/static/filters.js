// The counts and the fields above the list.

import { address, setAddress } from "./address.js";
import { $, element, update } from "./dom.js";

export function enableFilters(onChange) {
  const change = (parts, options) => {
    setAddress({ ...address(), ...parts }, options);
    onChange();
  };
  // Back should not go through a word letter by letter.
  $("#text").oninput = ({ target }) => change({ text: target.value }, { replace: true });
  for (const part of ["kind", "namespace"]) $(`#${part}`).onchange = ({ target }) => change({ [part]: target.value });
  $("#counts").onclick = ({ target }) => {
    const state = target.closest("button")?.dataset.state;
    if (state !== undefined) change({ state: state === address().state ? "" : state });
  };
  $("#clear").onclick = () => {
    $("#text").value = "";
    $("#total").focus();
    change({ text: "", state: "", kind: "", namespace: "" });
  };
}

export function drawFilters(watch, filters, counts) {
  // All are always there, so that none moves when a count leaves zero.
  const isKnown = watch.isLoaded || watch.objects.size > 0;
  update($("#counts"), [...counts].map(([state, count]) => tile(state, isKnown ? count : null, filters.state)));
  const [kinds, namespaces] = [new Set(), new Set()];
  for (const object of watch.objects.values()) {
    kinds.add(object.resource);
    namespaces.add(object.namespace);
  }
  offer($("#kind"), "All kinds", kinds, filters.kind);
  offer($("#namespace"), "All namespaces", namespaces, filters.namespace);
  $("#clear").hidden = !Object.values(filters).some(Boolean);
}

function tile(state, count, chosen) {
  return element(
    count ? "button.tile" : "button.tile.none",
    { "data-state": state, "aria-pressed": String(state === chosen) },
    element("span.count", {}, count?.toLocaleString("en") ?? "–"),
    " ",
    element("span", {}, state || "all"),
  );
}

function offer(menu, all, values, chosen) {
  const sorted = [...values.add(chosen)].filter(Boolean).sort();
  update(menu, ["", ...sorted].map((value) => element("option", { value, "data-key": value }, value || all)));
  if (menu.value !== chosen) menu.value = chosen;
}
