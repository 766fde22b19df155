// Polls the server, one call at a time, and not at all while the tab is hidden.

export class Poll {
  #fetch;
  #interval;
  #timer;
  #call;

  /** `fetch` is given a signal, and `interval` gives the milliseconds until the next call. */
  constructor(fetch, interval) {
    this.#fetch = fetch;
    this.#interval = interval;
    document.addEventListener("visibilitychange", () => document.hidden || this.restart());
  }

  /** Drops the call under way, whose response is no longer wanted, and polls at once. */
  async restart() {
    clearTimeout(this.#timer);
    this.#call?.abort();
    const { signal } = (this.#call = new AbortController());
    try {
      await this.#fetch(signal);
    } finally {
      if (!signal.aborted) {
        this.#timer = setTimeout(() => document.hidden || this.restart(), this.#interval());
      }
    }
  }
}
