// Tables. A column is `[title, cell, class]`. `cell(row, redraw)` makes the content for one row, and may call `redraw`
// later, once it has changed some of the rows.

import { h, show } from "./dom.js";
import { number } from "./format.js";
import { failure, later, muted } from "./parts.js";

const PAGE_ROWS = 25;

export function table(columns, rows) {
  const head = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const body = h("tbody");
  function cell([title, make, kind], row) {
    const content = make(row, draw);
    // A narrow screen has no head, so each cell carries its title.
    const label = title instanceof Node ? title.textContent : title;
    return h("td", { class: kind, "data-label": content != null && content !== "" && label }, content ?? muted("–"));
  }
  const line = (row) =>
    h(
      "tr",
      null,
      columns.map((column) => cell(column, row)),
    );
  const draw = () => show(body, rows.map(line));
  return h("div", { class: "scroll" }, h("table", null, h("thead", null, h("tr", null, head)), draw()));
}

/** The rows of `source` that are known so far, and whether they are all. */
function reading(source) {
  const list = Array.isArray(source) ? source.values() : source();
  let coming = null;
  const known = {
    rows: [],
    isWhole: false,
    /** Waits for rows while `needsMore()`. Then it takes those that have arrived with them, so that they are counted. */
    async read(needsMore) {
      let pause = null;
      while (!known.isWhole) {
        coming ??= list.next();
        if (!needsMore()) pause ??= new Promise((resolve) => setTimeout(resolve));
        const next = await (pause ? Promise.race([coming, pause]) : coming);
        if (!next) return;
        coming = null;
        if (next.done) known.isWhole = true;
        else known.rows.push(next.value);
      }
    },
  };
  return known;
}

/** A table that shows a page at a time of `source`: an array, or a function that starts a list. */
export const paged = (source, columns, none, size = PAGE_ROWS) =>
  later(async () => {
    const known = reading(source);
    const { rows } = known;
    await known.read(() => rows.length <= size);
    if (rows.length <= size) return rows.length ? table(columns, rows) : none;

    let first = 0;
    const [body, position] = [h("div"), h("span", { "aria-live": "polite" })];
    const button = (label, onclick) => h("button", { type: "button", onclick }, label);
    const [previous, next] = [button("Previous", () => turn(-size)), button("Next", () => turn(size))];
    const countAll = button("Count all", () => turn(0, () => whole.isConnected));

    async function turn(step, needsMore = () => rows.length <= first + step + size) {
      if (body.hasAttribute("aria-busy") || first + step < 0 || first + step >= rows.length) return;
      body.setAttribute("aria-busy", "true");
      try {
        if (needsMore()) await known.read(needsMore);
        first += step;
        const shown = rows.slice(first, first + size);
        show(body, table(columns, shown));
        const total = `${known.isWhole ? "" : "at least "}${number(rows.length)}`;
        show(position, `${number(first + 1)}–${number(first + shown.length)} of ${total}`);
        if (known.isWhole && document.activeElement === countAll) next.focus();
        if (known.isWhole) countAll.remove();
        // A disabled button would drop the keyboard's focus.
        previous.ariaDisabled = first === 0;
        next.ariaDisabled = first + size >= rows.length;
      } catch (error) {
        // A list that has failed is at its end, so the table starts again.
        show(
          whole,
          failure(error, () => show(whole, paged(source, columns, none, size))),
        );
      }
      body.removeAttribute("aria-busy");
    }
    const whole = h("div", null, body, h("footer", { class: "pager" }, position, countAll, previous, next));
    await turn(0);
    return whole;
  });
