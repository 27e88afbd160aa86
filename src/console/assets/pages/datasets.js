// Finding a dataset.

import { items, may } from "../api.js";
import { h, route } from "../dom.js";
import { number, size, when } from "../format.js";
import { badge, datasetLink, empty, heading, input, load, stack, withheld } from "../parts.js";
import { paged } from "../table.js";
import { dataset, freshness } from "./dataset.js";

const TYPING_PAUSE_MS = 200;

const inLake = (cell) => (row) => (row.external || row.table_format ? null : cell(row));

const COLUMNS = [
  ["Name", (row) => stack(datasetLink(row.name), row.comment)],
  ["Owner", (row) => row.owner, "tight"],
  ["Format", (row) => (row.external ? badge("external", "info") : row.formats.map((format) => badge(format))), "tight"],
  ["Files", inLake((row) => number(row.files)), "number"],
  ["Rows", inLake((row) => number(row.rows)), "number"],
  ["Size", inLake((row) => size(row.bytes)), "number"],
  ["Last file", (row) => when(row.updated), "tight"],
  ["Freshness", freshness, "tight"],
];

export function datasets(state) {
  if (state.name) return dataset(state.name);
  const results = h("section", { class: "card", "aria-label": "Datasets" });
  function find(search) {
    if (!may("list")) return load(results, () => withheld("datasets", "the list action on some prefix"));
    const none = search
      ? empty("No dataset matches", "Each word must be part of a name, a column, an owner or a comment.")
      : empty("No datasets that you may list", "Datasets appear by themselves as files land.");
    return load(results, () => paged(() => items("/datasets", { search }), COLUMNS, none));
  }

  let typing;
  function oninput({ target: { value } }) {
    history.replaceState(null, "", route("datasets", { search: value }));
    clearTimeout(typing);
    results.setAttribute("aria-busy", "true");
    typing = setTimeout(() => find(value), TYPING_PAUSE_MS);
  }
  const placeholder = "A name, column, owner or comment";
  const box = input("search", {
    type: "search",
    class: "search",
    value: state.search,
    placeholder,
    "aria-label": "Search",
    oninput,
  });
  return [
    heading("Datasets", "Found from the files as they land. Nothing needs to be registered.", box),
    find(state.search),
  ];
}
