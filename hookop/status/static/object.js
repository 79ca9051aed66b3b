// The view of one object.

import { handlerButton, objectButtons, outcomeOf } from "./actions.js";
import { partsOf } from "./address.js";
import { age, ago, moment, span } from "./clock.js";
import { $, element, update } from "./dom.js";
import { attemptsOf, badge, badges, errorOf, explanationOf, kindAndPlace, progressOf } from "./words.js";

const KINDS = { subhandler: "sub-handler", timer: "timer", daemon: "daemon" };
const AT_REST = { idle: "It has had no cause to run.", skipped: "Its filters leave the object out." };
const LACKS = "This is what the list knows. Lines, stacks, recent runs and children need the right to get the object: ";

export function drawObject(watch, key, listHref) {
  const object = watch.objects.get(key) ?? watch.lastSeen;
  const isGone = !watch.objects.has(key);
  const head = element(
    "div.head",
    {},
    element("h1", { tabindex: "-1" }, partsOf(key).name || key),
    object && [
      element("p.quiet", {}, kindAndPlace(object), ` · ${object.resource}`, object.seq && ` · seq ${object.seq}`),
      badges(object, isGone),
      objectButtons(key, object, isGone),
    ],
  );
  const back = element("a.back", { href: listHref }, "All objects");
  update($("#object"), back, head, object ? body(watch, key, object, isGone) : absence(watch));
}

function absence(watch) {
  if (watch.refusal) return element("p.note", { role: "alert" }, watch.refusal);
  const none = "There is no such object. If it is created, it will show here.";
  return element("p.note", {}, watch.isLoaded ? none : watch.trouble ? "Nothing has been heard yet." : "Loading…");
}

function body(watch, key, object, isGone) {
  const explanation = explanationOf(object);
  // A daemon's line is rarely the one that is wanted.
  const calls = object.calls.toSorted((a, b) => (a.on === "daemon") - (b.on === "daemon"));
  const runs = object.runs?.map(run);
  const isSharded = Number.isInteger(object.shard);
  const holder = isSharded ? "the replica that holds its shard" : "the leader";
  const shard = isSharded && `Its shard, ${object.shard}, is held by ${object.heldBy ?? "no replica"}.`;
  const noRuns = object.live ? "None since this replica began to reconcile." : `Only ${holder} has them.`;
  return [
    outcomeOf(key),
    isGone && element("p.note", { "data-key": "gone" }, "It has been deleted. This is how it last was."),
    watch.limitation && element("p.note", { "data-key": "limitation" }, LACKS, watch.limitation),
    element("div.summary", {}, errorOf(object), explanation && element("p", {}, explanation)),
    shard && !isGone && element("p.quiet", { "data-key": "shard" }, shard),
    section("Not checked", object.unchecked.map((text) => element("li.unchecked", {}, text))),
    !isGone && section("Running", calls.map(call)),
    section("Handlers", object.handlers.map((each) => handler(key, each, isGone))),
    section("Children", (object.children ?? []).map(child)),
    runs && section("Recent runs", runs.length ? runs : [element("li.quiet", {}, noRuns)]),
  ];
}

function section(title, items) {
  const attributes = { "data-key": title, "aria-label": title };
  return items.length && element("section", attributes, element("h2", {}, title), element("ul.card", {}, items));
}

function call(each) {
  const innermost = each.stack.lastIndexOf(each.at);
  const frames = each.stack.map((frame, at) => element(at === innermost ? "li.own" : "li", {}, frame));
  return element(
    "li.call",
    { "data-key": `${each.on} ${each.handler}` },
    element(
      "p",
      {},
      element("strong", {}, each.handler),
      element("span.quiet", {}, ` ${KINDS[each.on] ?? `${each.on} handler`}, `),
      progressOf(each),
      each.since && element("span.quiet", {}, ", since ", moment(each.since)),
    ),
    each.at && element("p.at", {}, each.at),
    frames.length &&
      element(
        "details",
        { open: each.on !== "daemon" },
        element("summary", {}, "Stack, outermost first"),
        element("ol.stack", {}, frames),
      ),
  );
}

function handler(key, each, isGone) {
  const isTroubled = ["failed", "retrying"].includes(each.state);
  const facts = [
    fact("Running", each.runningSince && ["for ", age(each.runningSince)]),
    fact("Waiting", each.waiting),
    fact("Due because", each.dueBecause !== each.waiting && each.dueBecause),
    fact("Attempts", isTroubled && attemptsOf(each)),
    fact("Last finished", each.lastFinished && [moment(each.lastFinished), ", ", ago(each.lastFinished)]),
    fact("Seq", !AT_REST[each.state] && each.seq !== each.latestSeq && `${each.seq} of ${each.latestSeq}`),
    fact("Inputs", [each.field ?? "the object", ...each.inputs].join(", ")),
    fact("Sub-handlers", each.subHandlers.length && each.subHandlers.map(subHandler)),
  ];
  return element(
    "li.row",
    { "data-key": each.id },
    element("h3.who", {}, each.id),
    element("span.states", {}, badge(each.runningSince && !isGone ? "running" : each.state)),
    element(
      "div.what",
      {},
      outcomeOf(key, each.id),
      each.error && element("p.error", {}, each.error),
      AT_REST[each.state] && element("p.quiet", {}, AT_REST[each.state]),
      element("dl", {}, facts),
    ),
    handlerButton(key, each.id, isGone),
  );
}

function fact(term, value) {
  return value && element("div", { "data-key": term }, element("dt", {}, term), element("dd", {}, value));
}

function subHandler(each) {
  const attempts = each.error && element("span.quiet", {}, " ", attemptsOf(each));
  const error = each.error && element("p.error", {}, each.error);
  const name = element("code", {}, each.id);
  return element("div.sub", { "data-key": each.id }, name, " ", badge(each.state), attempts, error);
}

function child(each) {
  return element(
    "li.entry",
    { "data-key": `${each.kind} ${each.namespace} ${each.name}` },
    element("span.who", {}, each.name),
    element("span.states", {}, badge(each.state)),
    element("div.what.quiet", {}, kindAndPlace(each)),
  );
}

function run(each) {
  const took = each.seconds < 1 ? `${Math.round(each.seconds * 1000)} ms` : span(each.seconds * 1000);
  const when = each.finished && [moment(each.finished), ", ", ago(each.finished), " · "];
  return element(
    "li.entry",
    { "data-key": `${each.handler} ${each.finished}` },
    element("span.who", {}, each.handler),
    element("span.states", {}, badge(each.outcome)),
    element(
      "div.what",
      {},
      element("p.quiet", {}, when, `took ${took} · ${each.reason}`, each.seq && `, seq ${each.seq}`),
      each.error && element("p.error", {}, each.error),
    ),
  );
}
