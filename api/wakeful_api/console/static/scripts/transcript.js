// Draws a conversation. The model's output is always shown as text, never as markup.

import { h } from "./dom.js";
import { duration, plural, rate } from "./format.js";
import { downloadProgress } from "./notices.js";
import { dot, phaseOf } from "./phase.js";
import { totalOf, wakeStages } from "./wake.js";

export const QUESTIONS = [
  "Why is the sky blue?",
  "Write a haiku about dawn.",
  "Name three good teas.",
];

const GREETINGS = {
  Sleeping: ["is asleep", "No replica runs. Send a message, and watch it wake."],
  Paused: ["is paused", "Requests are refused until it is resumed."],
  Failed: ["has failed", "Requests are refused until the cause is fixed."],
  Waking: ["is waking", "A message waits until a replica is ready."],
  Starting: ["is starting", "It can answer once the model has loaded."],
  Pending: ["has not started", "The operator has not reported on it yet."],
};
const OTHER_TASKS = {
  embed: "It turns text into vectors.",
  rerank: "It ranks documents against a query.",
  run: "It runs jobs, whose input its handler defines.",
};
const ENDINGS = { length: "Reached the token limit", content_filter: "Ended by a content filter" };

export const canChat = (endpoint) => !(endpoint.task in OTHER_TASKS);

export function transcript(conversation, endpoint) {
  const { turns } = conversation;
  if (!canChat(endpoint)) {
    const way = h("button", { "data-action": "code" }, "Show how to call it");
    return greeting(endpoint, "This endpoint cannot chat", OTHER_TASKS[endpoint.task], way);
  }
  if (!turns.length) {
    const [state, text] = stateOf(endpoint);
    // Until a replica has loaded the model, it is not known to be one that chats.
    const isRefusing = ["Paused", "Failed"].includes(phaseOf(endpoint));
    const offers = endpoint.task === "generate" && !isRefusing ? QUESTIONS : [];
    const buttons = offers.map((question) => h("button", { "data-action": "ask" }, question));
    return greeting(endpoint, `${endpoint.name} ${state}`, text, buttons);
  }
  return turns.map((turn, at) => [
    h(
      "p",
      { class: "question", dir: "auto" },
      h("span", { class: "unseen" }, "You: "),
      turn.question,
    ),
    answer(turn, at === turns.length - 1),
  ]);
}

function stateOf(endpoint) {
  const phase = phaseOf(endpoint);
  if (phase in GREETINGS) return GREETINGS[phase];
  if (endpoint.ready) return ["is awake", "Ask it something."];
  if (Object.keys(endpoint.routes).length)
    return ["passes requests on", "A message goes to one of its routes."];
  return ["has no ready replica", "A message waits until one is ready."];
}

function greeting(endpoint, title, text, buttons) {
  return h(
    "div",
    { class: "greeting", "data-key": "greeting" },
    h("i", { class: "sky", "data-phase": phaseOf(endpoint) }),
    h("h3", {}, title),
    h("p", { class: "quiet" }, text),
    h("div", { class: "offers" }, buttons),
  );
}

function answer(turn, isLast) {
  const isStreaming = turn.endedAt === null;
  return h(
    "div",
    { class: "answer" },
    turn.steps.length > 0 && (turn.isWaiting ? waking(turn) : woken(turn)),
    turn.reasoning &&
      h(
        "details",
        {},
        h("summary", {}, "Reasoning"),
        h("p", { class: "said quiet", dir: "auto" }, turn.reasoning),
      ),
    (turn.text || (isStreaming && !(turn.isWaiting && turn.steps.length))) &&
      h("p", { class: isStreaming ? "said streaming" : "said", dir: "auto" }, turn.text),
    turn.problem && failure(turn, isLast),
    h(
      "ul",
      { class: "measures quiet" },
      measures(turn).map((each) => each && h("li", {}, each)),
    ),
  );
}

function waking({ steps, age, download }) {
  return h(
    "div",
    { class: "wake", "data-key": "wake" },
    h("p", { class: "wake-title" }, dot("Waking"), "Waking", h("span", {}, `${age.toFixed(1)} s`)),
    h(
      "ol",
      {},
      steps.map(({ at, message }, place) =>
        h(
          "li",
          { "aria-current": place === steps.length - 1 && "step" },
          h("span", {}, message),
          h("span", {}, `${at.toFixed(1)} s`),
        ),
      ),
    ),
    download && downloadProgress(download),
  );
}

function woken({ firstTokenAt, wake }) {
  if (firstTokenAt === null) return null;
  const title = wake?.standby ? "Woken from a standby" : "Woken for this message";
  // The browser's own time has the network in it, and would not be the sum of the stages.
  const seconds = totalOf(wake) || firstTokenAt;
  return h(
    "div",
    { class: "wake", "data-key": "wake" },
    h("p", { class: "wake-title" }, dot("Ready"), title, h("span", {}, duration(seconds))),
    wakeStages(wake),
  );
}

function failure({ problem, request }, isLast) {
  const { message, status, code, requestId, retryAfter } = problem;
  const isTooLong = code === "context_length_exceeded";
  const canClear = isTooLong && request.messages.some(({ role }) => role === "assistant");
  const advice = canClear
    ? "The conversation no longer fits the model’s context. Clear it to go on."
    : "Shorten the message or the system prompt, or lower Max tokens.";
  const details = [
    [status, code].filter(Boolean).join(" "),
    retryAfter && `retry after ${retryAfter} s`,
    requestId && `request ${requestId}`,
  ].filter(Boolean);
  return h(
    "div",
    { class: "notice", "data-phase": "Failed", "data-key": "failure" },
    h("p", {}, message),
    isTooLong && h("p", {}, advice),
    details.length > 0 && h("p", { class: "quiet" }, details.join(" · ")),
    isLast && canClear && [h("button", { "data-action": "restart" }, "Clear and ask again"), " "],
    isLast && h("button", { "data-action": "retry" }, "Try again"),
  );
}

function measures(turn) {
  const { firstTokenAt, tokensPerSecond, usage } = turn;
  const about = usage ? "" : "about ";
  const figure = (text) => h("strong", {}, text);
  if (turn.isWaiting) return [!turn.steps.length && `Waiting for ${turn.age.toFixed(1)} s`];
  return [
    turn.isStopped && "Stopped",
    usage && firstTokenAt === null && "The model gave no text",
    firstTokenAt !== null && [figure(duration(firstTokenAt)), " to first token"],
    tokensPerSecond && [about, figure(rate(tokensPerSecond)), " tokens/s"],
    usage && plural(turn.tokens, "token"),
    turn.hasFilledContext ? "The context is full: Clear starts anew" : ENDINGS[turn.finishReason],
  ];
}
