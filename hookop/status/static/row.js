// One object in the list: what it is, and what holds it up.

import { objectButtons, outcomeOf } from "./actions.js";
import { href } from "./address.js";
import { ago } from "./clock.js";
import { element } from "./dom.js";
import { attemptsOf, badges, busyCalls, errorOf, explanationOf, kindAndPlace, plural, progressOf } from "./words.js";

const MOST_NOTES = 3;
const GONE = "It has been deleted, or you may no longer list it.";

export function row(key, object, { isGone, isOff }) {
  return element(
    isGone ? "li.row.gone" : "li.row",
    { "data-key": key },
    element(
      "div.who",
      {},
      element("a.name", { href: href({ object: key }) }, object.name),
      element("p.quiet", {}, kindAndPlace(object)),
    ),
    badges(object, isGone),
    element("div.what", {}, outcomeOf(key), element("div.why", {}, isGone ? note(GONE) : why(object))),
    objectButtons(key, object, isGone || isOff),
  );
}

function why(object) {
  const calls = busyCalls(object);
  const idle = object.handlers.filter((handler) => !calls.some((call) => call.handler === handler.id));
  const having = (...states) => idle.filter((handler) => states.includes(handler.state));
  const notes = [
    ...calls.map((call) => element("p.busy", {}, element("code", {}, call.handler), ": ", progressOf(call))),
    ...having("failed", "retrying").map((handler) => about(handler, handler.waiting ?? attemptsOf(handler))),
    ...having("pending").map((handler) => about(handler, handler.waiting ?? handler.dueBecause ?? "it is due")),
  ];
  if (notes.length > MOST_NOTES) {
    const rest = notes.splice(MOST_NOTES - 1);
    notes.push(note(`and ${plural(rest.length, "more handler")}`));
  }
  const rest = explanationOf(object) ?? (!notes.length && !object.error && atRest(object));
  const unchecked = object.unchecked.length && element("p.unchecked", {}, object.unchecked.join(" "));
  return [errorOf(object), notes, rest && note(rest), unchecked];
}

function atRest(object) {
  const last = Math.max(0, ...object.handlers.map((handler) => Date.parse(handler.lastFinished) || 0));
  return last ? ["Last handled ", ago(new Date(last).toISOString())] : "No handler is due.";
}

const note = (...text) => element("p.quiet", {}, text);
const about = (handler, text) => note(element("code", {}, handler.id), ": ", text);
