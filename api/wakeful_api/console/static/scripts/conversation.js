// A chat with one endpoint: what was said, and how long each answer took. It draws nothing.

import { chat } from "./api.js";
import { conditionOf } from "./phase.js";

// The operator writes a wake's stages a moment after its first token.
const STAGES_WITHIN_S = 15;
// Tokens arrive in bursts, so over a shorter time their rate is the network's and not the model's.
const MIN_RATE_S = 0.25;

const now = () => performance.now() / 1000;

/** A question and its answer. Times are in seconds since it was sent. */
class Turn {
  text = "";
  reasoning = "";
  pieces = 0;
  /** What it waited for, if the endpoint had no replica: `{ at, reason, message }`. */
  steps = [];
  wake = null;
  download = null;
  firstTokenAt = null;
  lastTokenAt = null;
  endedAt = null;
  finishReason = null;
  usage = null;
  problem = null;
  isStopped = false;
  #sentAt = now();
  #earlierWake;
  #contextLength = Infinity;

  constructor(question, request, endpoint) {
    this.question = question;
    this.request = request;
    this.#earlierWake = JSON.stringify(endpoint.status.lastWake);
    if (endpoint.phase === "Sleeping") {
      this.steps.push({ at: 0, reason: "Held", message: "The gateway holds the request." });
    }
    this.observe(endpoint);
  }

  get age() {
    return now() - this.#sentAt;
  }

  get isWaiting() {
    return this.firstTokenAt === null && this.endedAt === null;
  }

  /** The usage comes only at the end. Until then each chunk of text counts as one token. */
  get tokens() {
    return this.usage?.completion_tokens ?? this.pieces;
  }

  /** Leaves out the time to the first token, which is shown separately. */
  get tokensPerSecond() {
    const seconds = this.lastTokenAt - this.firstTokenAt;
    return seconds >= MIN_RATE_S ? (this.tokens - 1) / seconds : null;
  }

  get hasFilledContext() {
    return this.finishReason === "length" && this.usage?.total_tokens >= this.#contextLength;
  }

  onChunk({ choices: [choice], usage }) {
    this.usage = usage ?? this.usage;
    this.finishReason = choice?.finish_reason ?? this.finishReason;
    const { content, reasoning_content: reasoning } = choice?.delta ?? {};
    if (!content && !reasoning) return;
    this.text += content ?? "";
    this.reasoning += reasoning ?? "";
    this.pieces += 1;
    this.lastTokenAt = this.age;
    this.firstTokenAt ??= this.lastTokenAt;
  }

  observe({ phase, ready, status }) {
    this.#contextLength = status.model?.contextLength ?? this.#contextLength;
    const progressing = conditionOf(status, "Progressing");
    if (this.isWaiting) {
      this.download = status.download;
      if (!ready && phase !== "Sleeping" && progressing?.status === "True") this.#step(progressing);
      if (ready && this.steps.length)
        this.#step({ reason: "Ready", message: "Reading the prompt." });
    }
    const isRecent = this.firstTokenAt !== null && this.age < this.firstTokenAt + STAGES_WITHIN_S;
    if (this.steps.length && isRecent && JSON.stringify(status.lastWake) !== this.#earlierWake) {
      this.wake = status.lastWake;
    }
  }

  #step({ reason, message }) {
    const last = this.steps.at(-1);
    if (last?.reason === reason) last.message = message;
    else this.steps.push({ at: this.age, reason, message });
  }
}

export class Conversation {
  turns = [];
  draft = "";
  #call = null;

  get isBusy() {
    return this.#call !== null;
  }

  get isWaiting() {
    return this.turns.at(-1)?.isWaiting ?? false;
  }

  /** The turns so far, except those that failed or got no text, and then the question. */
  messagesFor(question) {
    const answered = this.turns.filter((turn) => turn.text && !turn.problem);
    return [
      ...answered.flatMap((turn) => [
        { role: "user", content: turn.question },
        { role: "assistant", content: turn.text },
      ]),
      { role: "user", content: question },
    ];
  }

  /** Resolves to the turn once it has finished, failed or been stopped. */
  async ask(question, request, endpoint, onChange) {
    const turn = new Turn(question, request, endpoint);
    const { signal } = (this.#call = new AbortController());
    this.turns.push(turn);
    onChange();
    try {
      const body = { ...request, stream: true, stream_options: { include_usage: true } };
      for await (const chunk of chat(body, signal)) {
        turn.onChunk(chunk);
        onChange();
      }
    } catch (problem) {
      if (signal.aborted) turn.isStopped = true;
      else turn.problem = problem;
    }
    turn.endedAt = turn.age;
    this.#call = null;
    onChange();
    return turn;
  }

  observe(endpoint) {
    for (const turn of this.turns) turn.observe(endpoint);
  }

  stop() {
    this.#call?.abort();
  }

  clear() {
    this.stop();
    this.turns = [];
  }
}
