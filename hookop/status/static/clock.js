// Times by the server's clock, as the visitor's may be wrong, in the visitor's time zone.

import { element } from "./dom.js";

const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const timeOnly = new Intl.DateTimeFormat([], TIME);
const withDate = new Intl.DateTimeFormat([], { year: "numeric", month: "short", day: "numeric", ...TIME });
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

let ahead = null;

export const now = () => Date.now() + (ahead ?? 0);

// A `rough` time, such as a Date header's, does only until there is a better one.
export function setClock(time, { rough = false } = {}) {
  const difference = Date.parse(time) - Date.now();
  if (!Number.isNaN(difference) && !(rough && ahead !== null)) ahead = difference;
}

// As in "4m 12s": the two largest units.
export function span(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0s";
  const [[unit, size], next] = UNITS.slice(first);
  const rest = next && Math.floor((seconds % size) / next[1]);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${next[0]}` : ""}`;
}

// With the date, unless that is today's.
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date(now()).toDateString();
  return stamped(date, (isToday ? timeOnly : withDate).format(date));
}

export const age = (time) => stamped(new Date(time), span(now() - Date.parse(time)));
export const ago = (time) => [age(time), " ago"];
export const until = (time) => stamped(new Date(time), span(Date.parse(time) - now()));

function stamped(date, text) {
  return element("time", { datetime: date.toISOString(), title: date.toISOString() }, text);
}
