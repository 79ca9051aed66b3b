// Saying whether what is shown is live, and which replica it comes from.

import { ask } from "./api.js";
import { now, span } from "./clock.js";
import { $, update } from "./dom.js";
import { SILENCE_MS } from "./watch.js";

let replica = null;
let wasCurrent = false;

// `watch` is null while nobody is signed in.
export function drawConnection(watch) {
  if (!watch) replica = null;
  // Through a Service, each stream may come from another replica.
  if (watch?.isCurrent && !wasCurrent) ask("v1/operator").then((found) => (replica = found), () => {});
  wasCurrent = Boolean(watch?.isCurrent);

  const cause = watch && (watch.problem || watch.trouble);
  const isOld = Boolean(watch?.heardAt) && now() - watch.heardAt > SILENCE_MS;
  const tone = cause || watch?.refusal ? "lost" : watch?.isCurrent && !isOld ? "live" : "waiting";
  $("#connection").className = watch ? tone : "";
  update($("#connection"), watch && `${headline(watch, tone)}${lastHeard(watch)}`);
  // It holds no age, or a screen reader would repeat it every second.
  update($("#warning"), cause && `${cause} What is shown may be out of date. Trying again.`);
  document.body.classList.toggle("stale", Boolean(cause) || isOld);
  $("#standby").hidden = !watch?.isStandby;
  update($("#replica"), replica && `Operator ${replica.name}, hookop ${replica.version}`);
}

function headline(watch, tone) {
  if (tone === "lost") return "Not live";
  if (tone === "live") return watch.isStandby ? "Live, standby" : "Live";
  return watch.isLoaded ? "Catching up" : "Loading";
}

function lastHeard(watch) {
  if (watch.problem) return ` · cluster heard ${span(now() - watch.clusterHeardAt)} ago`;
  return watch.heardAt ? ` · heard ${span(now() - watch.heardAt)} ago` : "";
}
