// Draws a dataset between what it is made from and what is made from it, a column for each step away.

import { h, route, svg } from "./dom.js";
import { muted, padded } from "./parts.js";

const [WIDTH, HEIGHT, COLUMN_GAP, ROW_GAP, MARGIN] = [232, 54, 72, 18, 8];
const LABEL_CHARACTERS = 28;
/** The nearest edges in each direction that are drawn. */
const EDGES = 60;

const clip = (text) => (text.length > LABEL_CHARACTERS ? `…${text.slice(1 - LABEL_CHARACTERS)}` : text);

export function graph(lineage) {
  const [upstream, downstream] = [lineage.upstream.slice(0, EDGES), lineage.downstream.slice(0, EDGES)];
  const steps = new Map([[lineage.name, 0]]);
  const reach = (name, from, step) => steps.has(name) || steps.set(name, (steps.get(from) ?? 0) + step);
  for (const edge of upstream) reach(edge.upstream, edge.dataset, -1);
  for (const edge of downstream) reach(edge.dataset, edge.upstream, 1);

  const ranks = [...new Set(steps.values())].sort((a, b) => a - b);
  const layers = ranks.map((rank) => [...steps.keys()].filter((name) => steps.get(name) === rank));
  const rows = Math.max(...layers.map((layer) => layer.length));
  const places = new Map(
    layers.flatMap((layer, column) =>
      layer.map((name, row) => {
        const y = MARGIN + (row + (rows - layer.length) / 2) * (HEIGHT + ROW_GAP);
        return [name, { x: MARGIN + column * (WIDTH + COLUMN_GAP), y }];
      }),
    ),
  );

  function arrow(edge) {
    const [from, to] = [places.get(edge.upstream), places.get(edge.dataset)];
    if (!from || !to) return null;
    const [x1, y1, x2, y2, bend] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 2, to.y + HEIGHT / 2, COLUMN_GAP / 2];
    const curve = `M${x1} ${y1}C${x1 + bend} ${y1} ${x2 - bend} ${y2} ${x2} ${y2}`;
    return [
      svg("path", { class: edge.observed ? "edge" : "edge declared", d: curve }),
      svg("path", { class: "edge", d: `M${x2 - 6} ${y2 - 4}l6 4-6 4` }),
    ];
  }

  function node([name, { x, y }]) {
    const split = Math.max(name.lastIndexOf("/"), name.indexOf(":")) + 1;
    return svg(
      "a",
      { href: route("datasets", { name }), class: name === lineage.name ? "node current" : "node", "aria-label": name },
      svg("title", null, name),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
      svg("text", { x: x + 14, y: y + 22, class: "folder" }, clip(name.slice(0, split))),
      svg("text", { x: x + 14, y: y + 40 }, clip(name.slice(split))),
    );
  }

  const width = 2 * MARGIN + layers.length * (WIDTH + COLUMN_GAP) - COLUMN_GAP;
  const height = 2 * MARGIN + rows * (HEIGHT + ROW_GAP) - ROW_GAP;
  const drawing = svg("svg", { width, height }, [...upstream, ...downstream].map(arrow), [...places].map(node));
  const isCut = lineage.truncated || Math.max(lineage.upstream.length, lineage.downstream.length) > EDGES;
  return [
    h("div", { class: "scroll graph" }, drawing),
    isCut && padded(muted("Only the nearest datasets are drawn. Select one to go further.")),
  ];
}
