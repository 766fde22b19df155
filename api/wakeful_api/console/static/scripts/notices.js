// What needs saying about an endpoint before anything else: a failure with its fix, or a wait.

import { h } from "./dom.js";
import { bytes, clock } from "./format.js";
import { conditionOf, phaseOf } from "./phase.js";

// These come and go with every wake, and a notice for them would push the charts about.
const ROUTINE = ["Starting", "Loading"];

/** What a replica is busy with, if that is nothing to worry about. */
export function routineWait(status) {
  const { status: holds, reason, message } = conditionOf(status, "Progressing") ?? {};
  return holds === "True" && ROUTINE.includes(reason) ? message : null;
}

export function notices(endpoint) {
  const { status } = endpoint;
  const [ready, progressing, routed, standby] = ["Ready", "Progressing", "Routed", "Standby"].map(
    (type) => conditionOf(status, type),
  );
  const fails = (condition) => condition?.status === "False";
  const phase = phaseOf(endpoint);
  const found = [
    fails(ready) && [ready, { Failed: "Failed", Paused: "Paused" }[phase] ?? "Waking"],
    progressing &&
      (phase === "Degraded" || status.upgrade === "Halted") && [progressing, "Degraded"],
    progressing?.status === "True" && [progressing, "Waking"],
    ...[routed, standby].map((condition) => fails(condition) && [condition, "Degraded"]),
  ].filter(Boolean);
  // Conditions often give the same cause, and a download has a notice of its own.
  const distinct = found.filter(
    ([{ reason, message }], at) =>
      message !== routineWait(status) &&
      found.findIndex(([other]) => other.reason === reason) === at &&
      !(status.download && reason === "Downloading"),
  );
  return [
    distinct.map(([{ reason, message }, tone]) =>
      notice(tone, reason, h("p", {}, message), retryNote(status, reason)),
    ),
    status.download && notice("Waking", "Downloading", downloadProgress(status.download)),
  ];
}

export function downloadProgress({ doneBytes, totalBytes }) {
  return h(
    "p",
    { class: "download" },
    h("progress", { value: doneBytes, max: totalBytes || 1, "aria-label": "Download" }),
    `${bytes(doneBytes)} of ${bytes(totalBytes)}`,
  );
}

function notice(tone, title, ...content) {
  const attributes = { class: "notice", "data-phase": tone, "data-key": `notice ${title}` };
  return h("section", attributes, h("h2", {}, title), content);
}

function retryNote({ retries, servingRevision }, reason) {
  const retry = retries?.find((each) => each.reason === reason);
  if (!retry) return null;
  const oldServes = servingRevision && servingRevision !== retry.revision;
  return h(
    "p",
    { class: "quiet" },
    oldServes && "The revision before this change still serves. ",
    retry.nextAt ? `The next attempt is at ${clock(retry.nextAt)}.` : "It is being tried again.",
  );
}
