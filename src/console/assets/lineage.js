// Draws a dataset between what it is made from and what is made from it, a column for each step away.

import { h, route, svg } from "./dom.js";
import { datasetLink, muted, padded } from "./parts.js";
import { paged } from "./table.js";

const [WIDTH, HEIGHT, COLUMN_GAP, ROW_GAP, MARGIN] = [232, 54, 72, 18, 8];
const LABEL_CHARACTERS = 28;
/** More edges than this in one direction cannot be followed by eye. */
const EDGES = 8;

const clip = (text) => (text.length > LABEL_CHARACTERS ? `…${text.slice(1 - LABEL_CHARACTERS)}` : text);

/** How many steps each dataset lies from the one named. */
function stepsFrom(name, upstream, downstream) {
  const steps = new Map([[name, 0]]);
  const reach = (name, from, step) => steps.has(name) || steps.set(name, (steps.get(from) ?? 0) + step);
  for (const edge of upstream) reach(edge.upstream, edge.dataset, -1);
  for (const edge of downstream) reach(edge.dataset, edge.upstream, 1);
  return steps;
}

/** A small tree is drawn whole. Of anything else the neighbours are drawn, and every edge is listed, as on a phone. */
export function graph({ name, upstream, downstream, truncated }) {
  const edges = [...upstream, ...downstream];
  const columns = [
    ["From", (edge) => datasetLink(edge.upstream)],
    ["To", (edge) => datasetLink(edge.dataset)],
    ["Known from", (edge) => (edge.observed ? "A transaction" : "A declaration"), "tight"],
  ];
  const list = paged(edges, columns, null, 10);
  const isTree = stepsFrom(name, upstream, downstream).size === edges.length + 1;
  if (isTree && !truncated && Math.max(upstream.length, downstream.length) <= EDGES) {
    return [draw(name, upstream, downstream), h("div", { class: "if-narrow" }, list)];
  }
  const from = upstream.filter((edge) => edge.dataset === name).slice(0, EDGES);
  const isNew = (edge) => edge.upstream === name && !from.some((it) => it.upstream === edge.dataset);
  const drawn = h("span", { class: "if-wide" }, `Up to ${EDGES} neighbours on each side are drawn. `);
  return [
    draw(name, from, downstream.filter(isNew).slice(0, EDGES)),
    padded(muted(drawn, truncated ? "Only the nearest edges are listed." : "All edges are listed.")),
    list,
  ];
}

function draw(current, upstream, downstream) {
  const steps = stepsFrom(current, upstream, downstream);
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
      { href: route("datasets", { name }), class: name === current ? "node current" : "node", "aria-label": name },
      svg("title", null, name),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
      svg("text", { x: x + 14, y: y + 22, class: "folder" }, clip(name.slice(0, split))),
      svg("text", { x: x + 14, y: y + 40 }, clip(name.slice(split))),
    );
  }

  const width = 2 * MARGIN + layers.length * (WIDTH + COLUMN_GAP) - COLUMN_GAP;
  const height = 2 * MARGIN + rows * (HEIGHT + ROW_GAP) - ROW_GAP;
  const drawing = svg("svg", { width, height }, [...upstream, ...downstream].map(arrow), [...places].map(node));
  return h("div", { class: "scroll graph if-wide" }, drawing);
}
