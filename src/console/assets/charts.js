// Bar charts, in plain elements so that their text stays sharp at any width.

import { h } from "./dom.js";
import { number } from "./format.js";

const AXIS_LABELS = 6;

/** The least round value, with a round half, that is not below `value`. Sizes round in powers of 1,024. */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(base));
  return unit * [2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, 1000, 1024].find((step) => unit * step >= value);
}

/**
 * Each point is `{label, title, values, tone}`, with one value for each of `series`, which are `[name, tone]`.
 * `summary` is what a screen reader says.
 */
export function bars({ points, series, summary, format = number, base = 1000 }) {
  const top = ceiling(Math.max(...points.map((point) => point.values.reduce((a, b) => a + b))), base);
  const every = Math.ceil(points.length / AXIS_LABELS);

  function column(point, index) {
    const pieces = point.values.map((value, which) => {
      const piece = h("i", { class: point.tone ?? series[which][1] });
      piece.style.height = `${(100 * value) / top}%`;
      return value > 0 && piece;
    });
    const values = point.values.map((value, which) => `${series[which][0]}: ${format(value)}`);
    // A phone has room for three labels.
    const isSpare = points.length > AXIS_LABELS / 2 && (index / every) % 2 === 1;
    const label = index % every === 0 && h("span", { class: isSpare && "if-wide" }, point.label);
    return h("div", { class: "bar", title: [point.title ?? point.label, ...values].join("\n") }, pieces, label);
  }

  const scale = h(
    "div",
    { class: "scale" },
    [top, top / 2, 0].map((value) => h("span", null, format(value))),
  );
  const plot = h("div", { class: points.length > 80 ? "plot dense" : "plot" }, points.map(column));
  return h("div", { class: "chart", role: "img", "aria-label": summary }, scale, plot);
}

/** Each entry is `[text, tone]`. */
export const legend = (...entries) =>
  h(
    "div",
    { class: "legend" },
    entries.map(([text, tone]) => h("span", null, h("i", { class: tone }), text)),
  );
