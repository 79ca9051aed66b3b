// What the list and the view of one object both say.

import { age, ago, moment, now, until } from "./clock.js";
import { element } from "./dom.js";

const WAITS = { thread: "a free thread", limit: "a slot under its limit=" };

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function badge(state) {
  return element("span.state", { "data-state": state }, state);
}

export function badges(object, isGone) {
  if (isGone) return element("span.states", {}, badge("gone"));
  const isAlsoDeleting = object.deleting && object.state !== "deleting";
  return element("span.states", {}, badge(object.state), isAlsoDeleting && [" ", badge("deleting")]);
}

export function kindAndPlace(object) {
  return object.namespace ? `${object.kind} in ${object.namespace}` : object.kind;
}

// A daemon is meant to go on, so it is no sign of trouble.
export const busyCalls = (object) => object.calls.filter((call) => call.on !== "daemon");

export function progressOf(call) {
  return call.since ? ["running for ", age(call.since)] : `waits for ${WAITS[call.waitsFor] ?? "its turn"}`;
}

export function errorOf(object) {
  if (!object.error) return null;
  if (object.state === "paused") {
    return element("p.pause", {}, object.error.startsWith("by ") ? "Paused " : "Paused: ", object.error);
  }
  // Of an object that is only behind, it says what that waits for.
  const isFault = ["failed", "retrying", "unreadable"].includes(object.state);
  return element(isFault ? "p.error" : "p.delay", {}, object.error);
}

// Of a handler or a sub-handler that is retrying or has failed.
export function attemptsOf({ state, attempts, nextRetry, lastFinished, runningSince }) {
  const count = plural(attempts, "attempt");
  if (state === "failed") return [`gave up after ${count}`, lastFinished && [", ", ago(lastFinished)]];
  if (!nextRetry || runningSince) return `${count} so far`;
  if (Date.parse(nextRetry) <= now()) return [`${count}, the next is due since `, moment(nextRetry)];
  return [`${count}, the next in `, until(nextRetry), " (", moment(nextRetry), ")"];
}

// For a state that no handler and no error accounts for.
export function explanationOf(object) {
  if (object.error || object.handlers.some((handler) => handler.state === "pending")) return null;
  if (object.state === "unhandled") return "No handler's filters match, or the operator has not come to it yet.";
  return object.state === "deleting" ? "No handler is due. Another finalizer may hold it." : null;
}
