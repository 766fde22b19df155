// The traffic card: four bar charts over the last minute, or the last five.

import { h } from "./dom.js";
import { clock, count, duration, rate } from "./format.js";
import { IDLE_SAMPLE } from "./traffic.js";

const SPANS = { 60: "1 min", 300: "5 min" };
const BARS = 60;

const mean = (samples, name) => total(samples, name) / samples.length;
const total = (samples, name) => samples.reduce((sum, sample) => sum + sample[name], 0);
const load = (sample) => sample.running + sample.held;

// `parts` gives the stacked parts of a bar from its seconds, and `figure` the headline.
const CHARTS = [
  {
    title: "Requests",
    unit: "/s",
    parts: (samples) => ({ requests: mean(samples, "requests") }),
    figure: ({ all, span }) => amount(count(total(all, "requests")), `in ${SPANS[span]}`),
  },
  {
    title: "Tokens per second",
    unit: "/s",
    parts: (samples) => ({ tokens: mean(samples, "tokens") }),
    figure: ({ now }) => amount(rate(now.tokens), "now"),
  },
  {
    title: "Running and held",
    unit: "",
    parts(samples) {
      const { running, held } = samples.reduce((a, b) => (load(b) > load(a) ? b : a));
      return { running, held };
    },
    figure: ({ now }) => ["running", "held"].map((name) => amount(count(now[name]), name, name)),
  },
  {
    title: "Errors",
    unit: "/s",
    parts: (samples) => ({ errors: mean(samples, "errors") }),
    figure: ({ all, span }) => amount(count(total(all, "errors")), `in ${SPANS[span]}`),
  },
];

export function trafficCard(traffic, span, { isGateway, hasRoutes }) {
  const { seconds, until, completeUntil } = traffic;
  const between = (first, last) =>
    Array.from({ length: last - first + 1 }, (_, at) => seconds.get(first + at) ?? IDLE_SAMPLE);
  // Bars begin at round times, so that one keeps its height as it moves left.
  const step = span / BARS;
  const bars = Array.from({ length: BARS }, (_, place) => {
    const first = (Math.floor(until / step) - (BARS - 1 - place)) * step;
    const last = Math.min(first + step - 1, until);
    return { place, first, samples: between(first, last), isWhole: last <= completeUntil };
  });
  const now = seconds.get(Number.isFinite(completeUntil) ? completeUntil : until) ?? IDLE_SAMPLE;
  const facts = { all: between(until - span + 1, until), now, span };
  return h(
    "section",
    { class: "card", "data-key": "traffic", "aria-label": "Traffic" },
    h("div", { class: "card-head" }, h("h2", {}, "Traffic"), spanSwitch(span)),
    h(
      "div",
      { class: "charts" },
      CHARTS.map((each) => chart(each, bars, facts)),
    ),
    isGateway && h("p", { class: "quiet footnote" }, source(traffic.gateways, hasRoutes)),
  );
}

function spanSwitch(span) {
  return h(
    "div",
    { class: "switch", role: "group", "aria-label": "Time shown" },
    Object.entries(SPANS).map(([seconds, label]) =>
      h("button", { "data-span": seconds, "aria-pressed": `${Number(seconds) === span}` }, label),
    ),
  );
}

function source(gateways, hasRoutes) {
  const whose =
    gateways === 1
      ? "Counted by the one gateway that has answered this page."
      : `The sum of the ${gateways} gateways that have answered this page. Pale bars lack a count yet.`;
  return hasRoutes ? `${whose} What its routes pass on is counted at their targets.` : whose;
}

function amount(number, words, swatch) {
  const mark = swatch && h("i", { class: `swatch ${swatch}` });
  return h("span", {}, h("strong", {}, number), " ", mark, words, " ");
}

function chart({ title, unit, parts, figure }, bars, facts) {
  const stacks = bars.map((bar) => Object.entries(parts(bar.samples)).filter(([, size]) => size));
  const peak = Math.max(...stacks.map((stack) => stack.reduce((sum, [, size]) => sum + size, 0)));
  const peakText = peak ? `peak ${rate(peak)}${unit}` : "none";
  const plot = {
    viewBox: `0 0 ${BARS} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title} over the last ${duration(facts.span)}: ${peakText}`,
  };
  return h(
    "figure",
    { class: "chart", "aria-label": title },
    h("figcaption", {}, h("span", {}, title), peak > 0 && h("span", { class: "quiet" }, peakText)),
    h("p", { class: "figure" }, figure(facts)),
    h(
      "svg",
      plot,
      bars.map((bar, at) => stacks[at].length > 0 && column(bar, stacks[at], peak, unit)),
    ),
    h(
      "div",
      { class: "axis quiet", "aria-hidden": "true" },
      h("span", {}, `${SPANS[facts.span]} ago`),
      h("span", {}, "now"),
    ),
  );
}

function column({ place, first, isWhole }, stack, peak, unit) {
  const sizes = stack.map(([name, size]) => `${rate(size)} ${name}${unit}`).join(", ");
  let y = 100;
  return h(
    "g",
    { "data-key": first, class: !isWhole && "partial" },
    h("title", {}, `${clock(first * 1000)}: ${sizes}`),
    stack.map(([name, size]) => {
      const height = Math.max((100 * size) / peak, 3);
      return h("rect", { class: name, x: place + 0.12, y: (y -= height), width: 0.76, height });
    }),
  );
}
