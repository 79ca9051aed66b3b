// Run again, Pause and Unpause: their buttons, their requests and what came of them.

import { partsOf } from "./address.js";
import { Refusal, ask, token } from "./api.js";
import { moment, now } from "./clock.js";
import { $, element, update } from "./dom.js";

const OUTCOME_MS = 60_000;
const VERBS = { reconcile: "trigger", pause: "pause", unpause: "unpause" };

// By the place where each is shown: an object's key, and a handler's id if the button was for one.
const outcomes = new Map();
const placeOf = (key, handler = "") => `${key} ${handler}`;

export function objectButtons(key, object, isOff) {
  const toggle = object.state === "paused" ? ["Unpause", "unpause"] : ["Pause", "pause"];
  const both = [["Run again", "reconcile"], toggle];
  return element("div.buttons", {}, both.map(([label, action]) => button(label, action, key, undefined, isOff)));
}

export function handlerButton(key, handler, isOff) {
  return element("div.buttons", {}, button("Run again", "reconcile", key, handler, isOff));
}

export function outcomeOf(key, handler) {
  const place = placeOf(key, handler);
  const { text, tone, at } = outcomes.get(place) ?? {};
  return text && element(`p.outcome.${tone}`, { "data-key": place }, moment(at), " ", text);
}

export function forgetOldOutcomes() {
  for (const [place, { at }] of outcomes) if (now() - at > OUTCOME_MS) outcomes.delete(place);
}

export function forgetOutcomes() {
  outcomes.clear();
  $("#pause").close();
  notify("");
  update($("#spoken"));
}

export function enableActions(draw) {
  $("#notice button").onclick = () => notify("");
  $("#pause [type=button]").onclick = () => $("#pause").close();
  $("main").addEventListener("click", ({ target }) => {
    const pressed = target.closest("[data-action]");
    if (!pressed || pressed.ariaDisabled) return;
    pressed.focus({ preventScroll: true }); // Safari does not, and it is the focus that holds the row
    const { action, object, handler } = pressed.dataset;
    if (action === "pause") askWhy(object, (reason) => act(draw, action, object, handler, { reason }));
    else act(draw, action, object, handler, handler && { handlers: [handler] });
  });
}

// Never `disabled`, which would take the focus away.
function button(label, action, key, handler, isOff) {
  const attributes = {
    "data-action": action,
    "data-object": key,
    "data-handler": handler,
    "aria-label": `${label}: ${handler ?? partsOf(key).name}`,
    "aria-disabled": isOff || outcomes.get(placeOf(key, handler))?.tone === "asking",
  };
  return element("button", attributes, label);
}

function askWhy(key, go) {
  update($("#pause-title"), `Pause ${partsOf(key).name}`);
  $("#reason").value = "";
  $("#pause form").onsubmit = (event) => {
    event.preventDefault();
    $("#pause").close();
    go($("#reason").value.trim());
  };
  $("#pause").showModal();
}

async function act(draw, action, key, handler, content) {
  const [place, asker] = [placeOf(key, handler), token()];
  outcomes.set(place, { text: "Asking…", tone: "asking", at: now() });
  notify("");
  update($("#spoken"));
  draw();
  const outcome = await send(action, key, content);
  if (token() !== asker) return;
  outcomes.set(place, { ...outcome, at: now() });
  draw();
  const sentence = `${partsOf(key).name}: ${outcome.text}`;
  update($("#spoken"), sentence);
  // To scroll it into view would put another button under the pointer.
  if (![...document.querySelectorAll(".outcome")].some((node) => node.dataset.key === place && isUncovered(node))) {
    notify(sentence);
  }
}

async function send(action, key, content) {
  try {
    const path = key.split("/").map(encodeURIComponent).join("/");
    const { triggered, note } = await ask(`v1/objects/${path}/${action}`, "POST", content || undefined);
    if (action !== "reconcile") return { text: action === "pause" ? "Paused." : "Unpaused.", tone: "done" };
    const text = [triggered?.length && `Triggered ${triggered.join(", ")}.`, note].filter(Boolean).join(" ");
    return { text: text || "Triggered.", tone: note ? "doubt" : "done" };
  } catch (error) {
    if (error instanceof Refusal) return { text: `Cannot ${VERBS[action]} it: ${error.message}`, tone: "bad" };
    return { text: `The operator did not answer. It may still ${VERBS[action]} it.`, tone: "bad" };
  }
}

function isUncovered(node) {
  const { left, top, bottom } = node.getBoundingClientRect();
  return [top + 2, bottom - 2].every((y) => node.contains(document.elementFromPoint(left + 2, y)));
}

function notify(text) {
  update($("#notice span"), text);
  $("#notice").hidden = !text;
}
