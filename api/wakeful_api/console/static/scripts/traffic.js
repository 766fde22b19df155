// Adds up the traffic of several gateways. Each counts only its own, and a poll reaches any one.

// A live gateway goes unpolled for this many rounds by chance only about once in e^12 times.
const ROUNDS_UNTIL_GONE = 12;

/** The processes that have been answering this page. */
export class Recorders {
  #replies = 0;
  #lastReply = new Map();

  /** One that has been silent since this one started was replaced by it, unless it answers again. */
  record({ recorder, since, until }) {
    this.#lastReply.set(recorder, { number: ++this.#replies, until });
    const oldest = this.#replies - ROUNDS_UNTIL_GONE * this.#lastReply.size;
    for (const [id, reply] of this.#lastReply) {
      const isReplaced = id !== recorder && reply.until <= since;
      if (isReplaced || reply.number < oldest) this.#lastReply.delete(id);
    }
  }

  get ids() {
    return [...this.#lastReply.keys()];
  }
}

/** The last minute's requests and errors, for each row of the list. */
export class RecentCounts {
  #recorders;
  #reports = new Map();

  constructor(recorders) {
    this.#recorders = recorders;
  }

  record({ recorder, items }) {
    this.#reports.set(recorder, new Map(items.map((row) => [row.id, row.lastMinute])));
    const { ids } = this.#recorders;
    for (const id of this.#reports.keys()) if (!ids.includes(id)) this.#reports.delete(id);
  }

  of(endpointId) {
    const counts = [...this.#reports.values()].map((report) => report.get(endpointId));
    const total = (name) => counts.reduce((sum, each) => sum + (each?.[name] ?? 0), 0);
    return { requests: total("requests"), errors: total("errors") };
  }
}

const FIELDS = ["requests", "errors", "tokens", "held", "running"];
export const IDLE_SAMPLE = Object.fromEntries(FIELDS.map((name) => [name, 0]));

/** One endpoint's traffic by second. The samples of a gateway that has gone still count. */
export class Traffic {
  #recorders;
  #reports = new Map();

  constructor(recorders) {
    this.#recorders = recorders;
  }

  record({ recorder, until, samples }) {
    this.#reports.set(recorder, { until, samples });
  }

  /** `seconds` omits idle ones. After `completeUntil`, some gateway's part is not known yet. */
  sum() {
    const seconds = new Map();
    for (const { samples } of this.#reports.values()) {
      for (const [second, ...values] of samples) {
        if (!seconds.has(second)) seconds.set(second, { ...IDLE_SAMPLE });
        FIELDS.forEach((name, place) => (seconds.get(second)[name] += values[place]));
      }
    }
    const { ids } = this.#recorders;
    return {
      seconds,
      gateways: ids.length,
      until: Math.max(...[...this.#reports.values()].map((report) => report.until)),
      completeUntil: Math.min(...ids.map((id) => this.#reports.get(id)?.until ?? -Infinity)),
    };
  }
}
