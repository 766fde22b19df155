// The list of endpoints: what has failed comes first, and the rest keep their places.

import { byId, h, onClick, update } from "./dom.js";
import { count, plural } from "./format.js";
import { dot, phaseOf } from "./phase.js";

const PHASES = [
  "Failed",
  "Degraded",
  "Ready",
  "Waking",
  "Starting",
  "Sleeping",
  "Paused",
  "Pending",
];
const URGENCY = { Failed: 2, Degraded: 1 };
const PAGE_SIZE = 100;
const { compare } = new Intl.Collator("en", { numeric: true });

const urgency = (row) => URGENCY[row.phase] ?? 0;
const linkTo = (id) => `#${encodeURIComponent(id)}`;

export class List {
  rows = [];
  #counts;
  #selected = null;
  #phase = null;
  #limit = PAGE_SIZE;

  constructor(counts) {
    this.#counts = counts;
    byId("filter").addEventListener("input", () => this.#narrow());
    onClick(byId("phases"), "button", ({ dataset }) => {
      this.#phase = dataset.key === this.#phase ? null : dataset.key;
      this.#narrow();
    });
    byId("more").addEventListener("click", () => {
      const firstNew = this.#limit;
      this.#limit += PAGE_SIZE;
      this.#draw();
      links()[firstNew]?.focus();
    });
    byId("sidebar").addEventListener("keydown", moveFocus);
    document.addEventListener("keydown", jumpToFilter);
  }

  show(rows) {
    this.rows = rows.toSorted(
      (a, b) => urgency(b) - urgency(a) || compare(a.name, b.name) || compare(a.id, b.id),
    );
    this.#draw();
  }

  select(id) {
    this.#selected = id;
    this.#draw();
  }

  /** The endpoint that is being looked at is asked more often than the list. */
  refresh(row) {
    this.#selected = row.id;
    this.show(this.rows.map((each) => (each.id === row.id ? row : each)));
  }

  #narrow() {
    this.#limit = PAGE_SIZE;
    this.#draw();
  }

  #draw() {
    const words = byId("filter").value.toLowerCase().split(/\s+/);
    const found = this.rows.filter((row) => {
      const path = `${row.namespace}/${row.name}`;
      const text = [row.id, path, row.model, row.engine, row.reason, phaseOf(row)].join(" ");
      const isInPhase = [null, phaseOf(row)].includes(this.#phase);
      return isInPhase && words.every((word) => text.toLowerCase().includes(word));
    });
    const shown = found.slice(0, this.#limit);
    const tabStop = shown.find((row) => row.id === this.#selected) ?? shown[0];
    const hasNamespaces = new Set(this.rows.map((row) => row.namespace)).size > 1;
    update(byId("phases"), this.#chips());
    update(
      byId("rows"),
      shown.map((row) => this.#row(row, row === tabStop, hasNamespaces)),
    );
    const part = `${count(shown.length)} of ${plural(this.rows.length, "endpoint")}`;
    update(
      byId("shown"),
      shown.length < this.rows.length && (found.length ? part : "None matches."),
    );
    byId("more").hidden = shown.length === found.length;
  }

  #chips() {
    const groups = Map.groupBy(this.rows, phaseOf);
    return PHASES.filter((phase) => groups.has(phase) || phase === this.#phase).map((phase) =>
      h(
        "button",
        { class: "chip", "data-key": phase, "aria-pressed": `${phase === this.#phase}` },
        dot(phase),
        `${count(groups.get(phase)?.length ?? 0)} ${phase.toLowerCase()}`,
      ),
    );
  }

  #row(row, isTabStop, hasNamespaces) {
    const phase = phaseOf(row);
    const { requests, errors } = this.#counts.of(row.id);
    const link = {
      href: linkTo(row.id),
      tabindex: isTabStop ? 0 : -1,
      "aria-current": row.id === this.#selected && "true",
    };
    const cause = row.downloaded === null ? row.reason : `Downloading ${row.downloaded}%`;
    const facts = [
      cause && cause !== phase && h("span", { "data-phase": phase }, cause),
      row.desired > 0 &&
        !urgency(row) &&
        !cause &&
        h("span", {}, `${row.ready}/${row.desired} ready`),
      requests > 0 && h("span", {}, `${count(requests)} req/min`),
      errors > 0 && h("span", { class: "mistake" }, plural(errors, "error")),
    ].filter(Boolean);
    return h(
      "li",
      { "data-key": row.id },
      h(
        "a",
        link,
        dot(phase),
        h(
          "span",
          { class: "name" },
          row.name,
          hasNamespaces && h("span", { class: "quiet" }, `.${row.namespace}`),
        ),
        h("span", { class: "phase", "data-phase": phase }, phase),
        h("span", { class: "model quiet" }, row.model ?? row.engine),
        facts.length > 0 && h("span", { class: "facts quiet" }, facts),
      ),
    );
  }
}

const links = () => [...byId("rows").querySelectorAll("a")];

/** The list is one stop for Tab, however long it is. */
function moveFocus(event) {
  const stops = [byId("filter"), ...links()];
  const at = stops.indexOf(event.target);
  const moves = {
    ArrowDown: at + 1,
    ArrowUp: at - 1,
    ...(at && { Home: 1, End: stops.length - 1 }),
  };
  if (at < 0 || !(event.key in moves)) return;
  event.preventDefault();
  stops[moves[event.key]]?.focus();
}

function jumpToFilter(event) {
  const isTyping = event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  byId("filter").focus();
}
