// The list of objects. While it is in use its rows change in place: none moves, grows or goes.

import { forgetOldOutcomes } from "./actions.js";
import { $, update } from "./dom.js";
import { drawFilters } from "./filters.js";
import { row } from "./row.js";
import { select } from "./ranking.js";
import { lockHeights, unlockHeights, useOf } from "./steady.js";
import { plural } from "./words.js";

const PAGE = 50;

const isInUse = useOf($("#rows"));
let shown = new Map(); // in order, and with those that have gone while it was held
let limit = PAGE;
let wasLoaded = false;

export function enableList(draw) {
  $("#sort").onclick = () => {
    $("#total").focus();
    scrollTo(0, 0);
    draw({ afresh: true });
  };
  $("#more").onclick = () => {
    const first = shown.size;
    limit += PAGE;
    draw();
    $("#rows").children[first]?.querySelector("a").focus();
  };
  let width = innerWidth;
  addEventListener("resize", () => {
    if (width !== innerWidth) unlockHeights(varying());
    width = innerWidth;
  });
}

export function clearList() {
  shown = new Map();
  wasLoaded = false;
  for (const part of ["#rows", "#counts", "#kind", "#namespace", "#total", "#empty"]) update($(part));
}

// `afresh` is for what the reader has asked for, which may move anything.
export function drawList(watch, filters, afresh) {
  const { keys, counts } = select(watch.objects, filters);
  if (afresh) limit = PAGE;
  const wanted = keys.slice(0, limit);
  // The first list must be free to bring stuck objects to the top, so its buttons are off until it is whole.
  const isHeld = !afresh && wasLoaded && !watch.refusal && (isInUse() || document.activeElement === $("#sort"));
  wasLoaded = watch.isLoaded;
  const order = isHeld ? [...new Set([...shown.keys(), ...wanted])].slice(0, limit + PAGE) : wanted;
  shown = new Map(order.map((key) => [key, watch.objects.get(key) ?? shown.get(key)]));

  if (isHeld) {
    lockHeights(varying());
  } else {
    unlockHeights(varying());
    forgetOldOutcomes();
  }
  const isOff = !watch.isLoaded;
  update($("#rows"), [...shown].map(([key, object]) => row(key, object, { isGone: !watch.objects.has(key), isOff })));

  drawFilters(watch, filters, counts);
  const isCut = (node) => node.scrollHeight > node.clientHeight + 2;
  $("#sort").hidden = !isHeld || (order.join() === wanted.join() && ![...varying()].some(isCut));
  $("#more").hidden = keys.length <= limit;
  $("#rows").hidden = !shown.size;
  $("#empty").hidden = shown.size > 0;
  update($("#empty"), !shown.size && whyEmpty(watch));
  update($("#total"), total(watch, keys.length));
}

const varying = () => $("#rows").querySelectorAll(".why, .states");

function total(watch, matching) {
  const all = plural(watch.objects.size, "object");
  if (!watch.isLoaded) return watch.objects.size ? `${all} so far` : "";
  return matching === watch.objects.size ? all : `${matching.toLocaleString("en")} of ${all}`;
}

function whyEmpty(watch) {
  if (watch.refusal) return watch.refusal;
  if (!watch.isLoaded) return watch.trouble ? "Nothing has been heard yet." : "Loading…";
  return watch.objects.size ? "No object matches the filters." : "No objects. You see those that your token may list.";
}
