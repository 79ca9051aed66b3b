// Keeping still what the reader is about to press, or is reading.

import { $, isInView } from "./dom.js";

// A finger leaves between two taps, and a mouse may slip out.
const LINGER_MS = 1500;

let slack = 0;

// Gives a function that says whether the pointer, the focus or a selection is in `node`.
export function useOf(node) {
  let pointedUntil = 0;
  node.addEventListener("pointerover", () => (pointedUntil = Infinity));
  node.addEventListener("pointerleave", () => (pointedUntil = performance.now() + LINGER_MS));
  return () =>
    performance.now() < pointedUntil ||
    node.contains(document.activeElement) ||
    (!getSelection().isCollapsed && getSelection().containsNode(node, true)) ||
    $("#pause").open;
}

// So that text which comes or goes in one row does not move those below it.
export function lockHeights(nodes) {
  const loose = [...nodes].filter((node) => !node.style.height);
  const heights = loose.map((node) => node.getBoundingClientRect().height);
  loose.forEach((node, at) => (node.style.height = `${heights[at]}px`));
}

export function unlockHeights(nodes) {
  for (const node of nodes) node.removeAttribute("style");
}

// Where `draw` moves what is in use all the same, the page scrolls along with it.
export function steadily(draw) {
  const selected = !getSelection().isCollapsed && getSelection().anchorNode.parentElement;
  // In the view of one object, a pointer that merely rests must not scroll news out of sight.
  const pointed = $("#rows > :hover, #object .buttons:hover");
  const candidates = [pointed, document.activeElement?.closest("#rows > li, #object .buttons"), selected];
  const anchor = candidates.find((node) => node && isInView(node));
  const before = anchor?.getBoundingClientRect().top;
  draw();
  if (!anchor?.isConnected) return $("main:hover") || setSlack(0);
  const shift = anchor.getBoundingClientRect().top - before;
  if (Math.abs(shift) < 1) return;
  // A page cannot scroll beyond its ends, so it is given room there.
  const wanted = scrollY + shift - slack;
  setSlack(Math.max(0, -wanted));
  document.body.style.minHeight = `${Math.max(0, wanted) + innerHeight}px`;
  scrollTo(scrollX, Math.max(0, wanted));
}

// For when the reader has asked for something else to be shown.
export function letGo() {
  setSlack(0);
  document.body.style.minHeight = "";
}

function setSlack(pixels) {
  slack = pixels;
  $("main").style.marginTop = pixels ? `${pixels}px` : "";
}
