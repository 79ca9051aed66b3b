// Which objects the filters leave, and in what order.

import { now } from "./clock.js";
import { busyCalls } from "./words.js";

// `running` is no state of the server's: it stands for any object that has a call under way.
export const STATES = [
  "failed", "retrying", "running", "behind", "deleting", "paused", "unreadable", "converged", "unhandled",
];
const BY_ATTENTION = [
  "unreadable", "failed", "slow", "retrying", "deleting", "paused", "behind", "converged", "unhandled",
];
const SLOW_MS = 30_000; // as execution.slow_seconds is by default

const known = new WeakMap();

// `counts` are by state, of all that the other filters leave.
export function select(objects, { text, state, kind, namespace }) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const counts = new Map(["", ...STATES].map((each) => [each, 0]));
  const [found, slowSince] = [[], now() - SLOW_MS];
  for (const [key, object] of objects) {
    if ((kind && object.resource !== kind) || (namespace && object.namespace !== namespace)) continue;
    const { states, searched, since, name } = factsOf(object);
    if (!words.every((word) => searched.includes(word) || states.has(word))) continue;
    for (const each of states) counts.set(each, counts.get(each) + 1);
    if (!states.has(state)) continue;
    const isSlow = since < slowSince;
    const rank = Math.min(BY_ATTENTION.indexOf(object.state), isSlow ? BY_ATTENTION.indexOf("slow") : Infinity);
    found.push({ key, rank, since: isSlow ? since : slowSince, name });
  }
  found.sort((a, b) => a.rank - b.rank || a.since - b.since || (a.name < b.name ? -1 : 1));
  return { keys: found.map((each) => each.key), counts };
}

function factsOf(object) {
  if (!known.has(object)) {
    const calls = busyCalls(object);
    // Not its kind or group, which all of them share.
    const texts = [`${object.namespace ?? ""}/${object.name}`, object.error, ...calls.map((call) => call.handler)];
    known.set(object, {
      states: new Set(["", object.state, object.deleting ? "deleting" : "", calls.length ? "running" : ""]),
      searched: texts.join(" ").toLowerCase(),
      since: Math.min(...calls.map((call) => Date.parse(call.since) || Infinity)),
      name: `${object.name} ${object.namespace} ${object.resource}`,
    });
  }
  return known.get(object);
}
