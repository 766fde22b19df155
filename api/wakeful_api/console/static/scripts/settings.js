// The playground's system prompt, adapter and sampling controls, and the request that they make.

import { byId, h, update } from "./dom.js";

const MAX_INT32 = 2 ** 31 - 1;
const fraction = { min: 0, max: 1, hint: "a number from 0 to 1" };
const CONTROLS = {
  temperature: { label: "Temperature", min: 0, hint: "0 or more", slider: { max: 2, neutral: 1 } },
  top_p: { label: "Top P", ...fraction, slider: { max: 1, neutral: 1 } },
  top_k: {
    label: "Top K",
    min: 0,
    max: MAX_INT32,
    isInteger: true,
    hint: "a whole number, 0 for all",
  },
  min_p: { label: "Min P", ...fraction },
  max_tokens: {
    label: "Max tokens",
    min: 1,
    max: MAX_INT32,
    isInteger: true,
    hint: "a whole number, 1 or more",
  },
  repetition_penalty: {
    label: "Repetition penalty",
    min: Number.MIN_VALUE,
    hint: "a number above 0",
  },
  seed: {
    label: "Seed",
    min: 0,
    max: Number.MAX_SAFE_INTEGER,
    isInteger: true,
    hint: "a whole number below 2^53",
  },
};

const fieldOf = (name) => byId(`sampling-${name}`);
const fields = () => [
  ...["system", "adapter", "stops"].map(byId),
  ...Object.keys(CONTROLS).map(fieldOf),
];

export class Settings {
  #defaults = {};
  #endpointId = null;
  /** What was typed for each of the other endpoints, by field. */
  #kept = new Map();

  constructor() {
    byId("sampling").append(
      ...Object.entries(CONTROLS).map(([name, each]) => this.#control(name, each)),
    );
    byId("show-settings").addEventListener("click", () => this.open(byId("settings").hidden));
  }

  show({ id, defaults, adapters }) {
    const isOther = id !== this.#endpointId;
    if (isOther) this.#kept.set(this.#endpointId, new Map(fields().map((it) => [it, it.value])));
    [this.#endpointId, this.#defaults] = [id, defaults];
    byId("adapter-field").hidden = !adapters.length;
    update(
      byId("adapter"),
      h("option", { value: "" }, "Default"),
      adapters.map((name) => h("option", { value: name, "data-key": name }, name)),
    );
    if (isOther) this.#restore(this.#kept.get(id));
    for (const name of Object.keys(CONTROLS)) {
      fieldOf(name).placeholder = defaults[name] ?? "Default";
      this.#syncSlider(name);
    }
  }

  /** Returns null, and focuses the control, if one has an invalid value. */
  request({ requestName }, messages) {
    const values = Object.keys(CONTROLS).map((name) => [name, this.#check(name)]);
    const [invalidName] = values.find(([, value]) => Number.isNaN(value)) ?? [];
    if (invalidName) {
      this.open(true);
      fieldOf(invalidName).focus();
      return null;
    }
    const [system, adapter] = [byId("system").value, byId("adapter").value];
    const stop = byId("stops").value.split("\n").filter(Boolean);
    return {
      model: adapter ? `${requestName}:${adapter}` : requestName,
      messages: system.trim() ? [{ role: "system", content: system }, ...messages] : messages,
      ...Object.fromEntries(values.filter(([, value]) => value !== null)),
      ...(stop.length && { stop }),
    };
  }

  open(isOpen) {
    byId("settings").hidden = !isOpen;
    byId("show-settings").ariaExpanded = isOpen;
  }

  #restore(values) {
    for (const field of fields()) field.value = values?.get(field) ?? "";
    // The adapter may have been removed since.
    if (byId("adapter").selectedIndex < 0) byId("adapter").value = "";
    for (const name of Object.keys(CONTROLS)) this.#check(name);
  }

  #control(name, { label, isInteger, slider }) {
    const id = `sampling-${name}`;
    const inputmode = isInteger ? "numeric" : "decimal";
    const field = h("input", {
      id,
      inputmode,
      autocomplete: "off",
      "aria-describedby": `${id}-mistake`,
    });
    // The field beside it does the same for the keyboard, and can also be left empty.
    const range =
      slider &&
      h("input", {
        id: `${id}-slider`,
        type: "range",
        max: slider.max,
        step: 0.05,
        tabindex: -1,
        "aria-hidden": "true",
      });
    range?.addEventListener("input", () => {
      field.value = range.value;
      this.#check(name);
      this.#syncSlider(name);
    });
    field.addEventListener("input", () => {
      if (field.ariaInvalid === "true") this.#check(name);
      this.#syncSlider(name);
    });
    field.addEventListener("change", () => this.#check(name));
    return h(
      "div",
      { class: slider ? "control with-slider" : "control" },
      h("label", { for: id }, label),
      field,
      range,
      h("p", { id: `${id}-mistake`, class: "mistake" }),
    );
  }

  #syncSlider(name) {
    const [range, value] = [byId(`sampling-${name}-slider`), read(name)];
    if (!range || Number.isNaN(value)) return;
    range.value = value ?? this.#defaults[name] ?? CONTROLS[name].slider.neutral;
    range.classList.toggle("unset", value === null);
  }

  #check(name) {
    const value = read(name);
    fieldOf(name).ariaInvalid = Number.isNaN(value);
    update(
      byId(`sampling-${name}-mistake`),
      Number.isNaN(value) && `Give ${CONTROLS[name].hint}.`,
    );
    return value;
  }
}

/** Returns null if the field is empty, and NaN if it is invalid. It accepts 0,7 and 1,024. */
function read(name) {
  const { min, max = Number.MAX_VALUE, isInteger } = CONTROLS[name];
  const text = fieldOf(name).value.normalize("NFKC").trim();
  if (!text) return null;
  const value = Number(
    isInteger ? text.replace(/[,_ ](?=\d{3}(\D|$))/g, "") : text.replace(",", "."),
  );
  return value >= min && value <= max && (!isInteger || Number.isInteger(value)) ? value : NaN;
}
