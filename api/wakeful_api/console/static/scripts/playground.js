// Joins the playground's controls to a conversation. Each endpoint keeps its own.

import { BASE_URL } from "./api.js";
import { CodeDialog } from "./code.js";
import { Conversation } from "./conversation.js";
import { announce, byId, onClick, update } from "./dom.js";
import { Settings } from "./settings.js";
import { chatSnippets, taskSnippets } from "./snippets.js";
import { QUESTIONS, canChat, transcript } from "./transcript.js";

const TICK_MS = 100;
const NEAR_END_PX = 40;

export class Playground {
  #server;
  #onSend;
  #code;
  #settings = new Settings();
  #conversations = new Map();
  #conversation = null;
  #endpoint = null;
  #redraw = null;

  constructor({ needsKey }, onSend) {
    this.#server = { url: BASE_URL, needsKey };
    this.#onSend = onSend;
    this.#code = new CodeDialog({ needsKey });
    const message = byId("message");
    message.addEventListener("input", () => (this.#conversation.draft = message.value));
    message.addEventListener("keydown", (event) => {
      // An input method takes Enter to choose a word.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#sendDraft();
    });
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.#conversation.isBusy) this.#conversation.stop();
      else this.#sendDraft();
    });
    // Send and Stop are one button, so a double click or a held key would undo its own work.
    byId("send").addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
    byId("send").addEventListener("keydown", (event) => {
      if (event.repeat && event.key === "Enter") event.preventDefault();
    });
    byId("playground").addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.#conversation.stop();
    });
    byId("clear").addEventListener("click", () => {
      this.#conversation.clear();
      this.#draw();
    });
    byId("show-code").addEventListener("click", () => this.#showCode());
    onClick(byId("transcript"), "[data-action]", (button) => this.#act(button));
    keepEndInView(byId("transcript"));
  }

  get isWaiting() {
    return this.#conversation?.isWaiting ?? false;
  }

  show(endpoint) {
    if (!this.#conversations.has(endpoint.id))
      this.#conversations.set(endpoint.id, new Conversation());
    const conversation = this.#conversations.get(endpoint.id);
    const isOther = conversation !== this.#conversation;
    if (isOther) byId("message").value = conversation.draft;
    [this.#endpoint, this.#conversation] = [endpoint, conversation];
    const step = conversation.turns.at(-1)?.steps.at(-1);
    conversation.observe(endpoint);
    const next = conversation.turns.at(-1)?.steps.at(-1);
    if (next !== step) announce(next.message);
    this.#settings.show(endpoint);
    this.#draw({ toEnd: isOther });
  }

  #act({ dataset: { action }, textContent }) {
    if (action === "code") return this.#showCode();
    // The button is about to go, and the focus must not go with it.
    byId("message").focus();
    if (action === "ask") return this.#send(textContent);
    const { turns } = this.#conversation;
    // Failed turns are not sent, so keeping the last loses no question if a setting is invalid.
    if (action === "restart") turns.splice(0, turns.length - 1);
    if (this.#send(turns.at(-1).question)) turns.splice(-2, 1);
    this.#draw();
  }

  #sendDraft() {
    const { draft } = this.#conversation;
    if (draft.trim() && this.#send(draft)) this.#conversation.draft = byId("message").value = "";
  }

  /** Returns whether the question could be sent. */
  #send(question) {
    const request = !this.#conversation.isBusy && this.#request(question);
    if (!request) return false;
    // On a phone the settings cover the transcript.
    if (!byId("transcript").checkVisibility()) this.#settings.open(false);
    this.#conversation
      .ask(question, request, this.#endpoint, () => this.#drawSoon())
      .then((turn) => {
        announce(turn.problem?.message ?? (turn.isStopped ? "Stopped." : `Answer: ${turn.text}`));
      });
    this.#draw({ toEnd: true });
    this.#onSend();
    return true;
  }

  #request(question) {
    return this.#settings.request(this.#endpoint, this.#conversation.messagesFor(question));
  }

  /** Shows the code for the draft, or else for the last message, with the current settings. */
  #showCode() {
    if (!canChat(this.#endpoint))
      return this.#code.open(taskSnippets(this.#server, this.#endpoint));
    const { draft, turns } = this.#conversation;
    const sent =
      !draft.trim() && turns.at(-1)?.request.messages.filter(({ role }) => role !== "system");
    const request = sent
      ? this.#settings.request(this.#endpoint, sent)
      : this.#request(draft.trim() ? draft : QUESTIONS[0]);
    if (request) this.#code.open(chatSnippets(this.#server, request));
  }

  /** Tokens may come far faster than they can be read. */
  #drawSoon(delay = TICK_MS / 3) {
    this.#redraw ??= setTimeout(() => {
      this.#redraw = null;
      this.#draw();
    }, delay);
  }

  #draw({ toEnd = false } = {}) {
    const [conversation, endpoint, log] = [this.#conversation, this.#endpoint, byId("transcript")];
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX;
    update(log, transcript(conversation, endpoint));
    if (conversation.turns.length && (toEnd || wasAtEnd)) log.scrollTop = log.scrollHeight;
    update(byId("send"), conversation.isBusy ? "Stop" : "Send");
    byId("send").classList.toggle("stop", conversation.isBusy);
    byId("message").placeholder = `Message ${endpoint.name}`;
    byId("playground").classList.toggle("no-chat", !canChat(endpoint));
    if (conversation.isWaiting) this.#drawSoon(TICK_MS);
  }
}

/** Keeps a streaming answer in view when the settings, the input or a keyboard shrink the log. */
function keepEndInView(log) {
  let height = 0;
  new ResizeObserver(() => {
    const wasAtEnd = log.scrollHeight - log.scrollTop - height < NEAR_END_PX;
    if (log.querySelector(".answer") && (wasAtEnd || !height)) log.scrollTop = log.scrollHeight;
    height = log.clientHeight;
  }).observe(log);
}
