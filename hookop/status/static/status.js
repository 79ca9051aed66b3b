// Signing in and out, and showing the view that the address names.

import { enableActions, forgetOutcomes } from "./actions.js";
import { address, href, partsOf, setAddress, takeLinkedToken } from "./address.js";
import { setToken, token } from "./api.js";
import { drawConnection } from "./connection.js";
import { $, update } from "./dom.js";
import { enableFilters } from "./filters.js";
import { clearList, drawList, enableList } from "./list.js";
import { drawObject } from "./object.js";
import { letGo, steadily } from "./steady.js";
import { Watch } from "./watch.js";

const LEAST_PAUSE_MS = 150;
const LONGEST_PAUSE_MS = 1000;

let all = null; // kept while one object is shown, so that Back has its rows at once
let watch = null; // the one whose stream may be open
let key = ""; // of the object that is shown
let left = { href: "#", scroll: 0 }; // how the list was left
let timer = null;
let nextDrawAt = 0;
let wasLoaded = false; // until it was, the page is taking shape and nothing in it is kept still

function draw({ afresh = false } = {}) {
  clearTimeout(timer);
  timer = null;
  const began = performance.now();
  const drawAll = () => {
    drawConnection(watch);
    if (watch && key) drawObject(watch, key, left.href);
    else if (watch) drawList(watch, address(), afresh);
  };
  if (afresh || !wasLoaded) {
    letGo();
    drawAll();
  } else {
    steadily(drawAll);
  }
  wasLoaded = Boolean(watch?.isLoaded);
  // However many changes come, most of a slow machine's time is left for the reader.
  const pause = Math.min(Math.max(4 * (performance.now() - began), LEAST_PAUSE_MS), LONGEST_PAUSE_MS);
  nextDrawAt = performance.now() + pause;
}

function drawSoon() {
  timer ??= setTimeout(draw, nextDrawAt - performance.now());
}

// One stream a tab, and none while it is hidden: a browser has six connections to a host, and a user eight streams.
function follow() {
  if (document.hidden) watch?.stop();
  else watch?.start();
  drawSoon();
}

function show() {
  const [parts, before] = [address(), key];
  key = token() ? parts.object : "";
  if (key && !before) left.scroll = scrollY;
  if (!watch || key !== before) {
    watch?.stop();
    watch = !token() ? null : key ? watchOf(key) : (all ??= new Watch(drawSoon));
    update($("#object"));
    follow();
  }
  $("#sign-in").hidden = Boolean(watch);
  $("#sign-out").hidden = !watch;
  $("#list").hidden = !watch || Boolean(key);
  $("#object").hidden = !key;
  $("#text").value = parts.text;
  document.title = key ? `${partsOf(key).name} · hookop` : "hookop";
  if (key) return showObject();
  const isReturn = Boolean(before) && href(parts) === left.href;
  left.href = href(parts);
  if (isReturn) returnToRow(before);
  else draw({ afresh: true });
}

function showObject() {
  draw({ afresh: true });
  scrollTo(0, 0);
  $("#object h1").focus();
}

function returnToRow(from) {
  letGo();
  [...$("#rows").children].find((row) => row.dataset.key === from)?.querySelector("a").focus({ preventScroll: true });
  draw();
  scrollTo(0, left.scroll);
}

// It begins with what the list knows, which is all that there is if the operator has stopped answering.
function watchOf(wanted) {
  const one = new Watch(drawSoon, wanted);
  if (all?.objects.has(wanted)) {
    one.objects.set(wanted, all.objects.get(wanted));
    Object.assign(one, { heardAt: all.heardAt, trouble: all.trouble, isStandby: all.isStandby });
  }
  return one;
}

// An empty token signs out. The address stays, so that a new token leads to the same view.
function signIn(value, problem = "") {
  if (/[^\x21-\x7e]/.test(value)) return signIn("", "That is not a token.");
  setToken(value);
  watch?.stop();
  [all, watch, key, left] = [null, null, "", { href: "#", scroll: 0 }];
  clearList();
  forgetOutcomes();
  $("#token").value = "";
  show();
  update($("#sign-in-problem"), problem);
  if (!value) $("#token").focus();
}

function arrive() {
  const linked = takeLinkedToken();
  if (linked) signIn(linked);
  else show();
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn($("#token").value.trim());
  if (watch && !key) $("#total").focus();
};
$("#sign-out").onclick = () => {
  setAddress({}, { replace: true });
  signIn("");
};
addEventListener("unauthorized", ({ detail }) => {
  signIn("", watch?.heardAt ? "The token has expired or been revoked. Sign in again to go on." : detail);
});
addEventListener("hashchange", arrive);
document.addEventListener("visibilitychange", follow);
history.scrollRestoration = "manual";
enableActions(draw);
enableList(draw);
enableFilters(() => {
  left.href = href(address());
  draw({ afresh: true });
});
setInterval(() => document.hidden || drawSoon(), 1000); // for the ages
arrive();
if (!watch) $("#token").focus();
