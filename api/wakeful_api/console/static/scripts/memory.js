// What one replica holds: its weights, what they were before quantization, and its cache.

import { h } from "./dom.js";
import { bytes } from "./format.js";

export function memoryCard(model) {
  // An external API shows no weights.
  if (!model?.weightBytes) return null;
  const { weightBytes: after, originalWeightBytes: before = after } = model;
  const rows = [
    before !== after && [
      "before",
      model.quantization ? "Before quantization" : "Checkpoint",
      before,
    ],
    ["weights", `Weights, ${model.quantization ?? model.dtype ?? "as loaded"}`, after],
    model.cacheBytes && ["cache", "KV cache, at most", model.cacheBytes],
  ].filter(Boolean);
  const largest = Math.max(...rows.map(([, , size]) => size));
  const saved = Math.round(100 * (1 - after / before));
  return h(
    "section",
    { class: "card", "data-key": "memory", "aria-label": "Memory" },
    h(
      "div",
      { class: "card-head" },
      h("h2", {}, model.shards ? `Memory of a replica’s ${model.shards} shards` : "Memory"),
      saved > 0 && h("p", { class: "figure" }, h("strong", {}, `${saved}%`), " less for weights"),
    ),
    h(
      "dl",
      { class: "memory" },
      rows.map(([kind, label, size]) => [
        h("dt", {}, label),
        h(
          "dd",
          {},
          h(
            "svg",
            { "aria-hidden": "true" },
            h("rect", {
              class: kind,
              width: `${Math.max((100 * size) / largest, 1)}%`,
              height: "100%",
              rx: 3,
            }),
          ),
          h("span", {}, bytes(size)),
        ),
      ]),
    ),
  );
}
