// Buttons that change the lake. Each shows what it will do, and only then offers to do it.

import { get, post } from "./api.js";
import { h, route, show, visit } from "./dom.js";
import { count, number } from "./format.js";
import { dialog, field, form, input, later, notice, path } from "./parts.js";
import { paged } from "./table.js";

/**
 * A button that opens a dialog with `fields()`. `preview(values)` gives what will happen, and fails if it cannot.
 * `act(values)` does it, and may resolve to something that must be shown. Then `after()` brings the page up to
 * date, by default by loading it again.
 */
export function action(label, { title = label, fields, preview, act, after = visit }) {
  function open() {
    const [body, outcome] = [h("div", { class: "steps" }), h("div", { class: "steps" })];
    async function finish(values) {
      const result = await act(values);
      if (!asking.open) return;
      if (!(result instanceof Node)) {
        asking.close();
        return after();
      }
      show(body, result);
      const here = location.hash;
      asking.addEventListener("close", () => location.hash === here && after());
    }
    const offer = async (values) => [await preview(values), form(label, () => finish(values))];
    if (fields) {
      // What was previewed is what is done, so any edit withdraws the offer.
      let edits = 0;
      async function look(values) {
        const before = edits;
        show(outcome);
        const offered = await offer(values);
        if (edits === before) show(outcome, offered);
      }
      const question = form("Preview", look, fields());
      question.addEventListener("input", () => (edits++, show(outcome)));
      show(body, question, outcome);
    } else {
      const offered = later(() => offer({}));
      offered.className = "steps";
      show(body, offered);
    }
    const asking = dialog(title, "confirm", body);
  }
  return h("button", { type: "button", onclick: open }, label);
}

export const text = (label, name, attributes) => field(label, input(name, { class: "wide", ...attributes }));

export const say = (...words) => h("p", null, words);

/** A heading with a count, over a paged list of keys or of `{key, why}`. Nothing if there are none. */
export const listOf = (title, entries) =>
  entries.length > 0 && [
    h("h3", null, `${title} (${number(entries.length)})`),
    paged(entries, [["File", (it) => [path(it.key ?? it), it.key && h("div", null, it.why ?? it.reason)]]], null, 5),
  ];

export async function prefixWarning(prefix) {
  const { warning } = await get("/prefix", { prefix });
  return warning && notice("warn", "Check the prefix", warning);
}

const changes = ({ written, deleted }) =>
  say(`${count(written, "file")} will be written and ${count(deleted, "file")} deleted, in one new commit.`);

export const restore = (prefix, at) =>
  action("Restore", {
    title: `Restore ${prefix || "the whole lake"} to ${at}?`,
    preview: () => post("/restore", { prefix, at, dry_run: true }).then(changes),
    act: () => post("/restore", { prefix, at }),
  });

export const revert = (version) =>
  action("Revert", {
    title: `Undo v${version}?`,
    preview: () => post("/revert", { version: `v${version}`, dry_run: true }).then(changes),
    act: () => post("/revert", { version: `v${version}` }),
  });

export const tag = (prefix, at) =>
  action("Tag", {
    fields: () => text("Name", "name", { required: true }),
    preview: ({ name }) =>
      say(`${name} will name ${prefix || "the whole lake"} as of ${at ?? "now"}, and keep its files from collection.`),
    act: ({ name }) => post("/tags", { name, prefix: prefix || null, at }),
  });

/** The preview and the start of the compaction that `request(values)` asks for. */
const compaction = (request) => ({
  async preview(values) {
    const { files_before, files_after, left } = await post("/compact", { ...request(values), dry_run: true });
    const where = values.into ? ` under ${values.into}. The dataset stays as it is` : "";
    return [
      say(`${count(files_before, "file")} will become ${files_after}${where}.`),
      listOf("Left as they are", left),
    ];
  },
  async act(values) {
    await post("/compact", request(values));
    history.pushState(null, "", route("activity", { view: "jobs" }));
  },
});

export const compact = (dataset) =>
  action("Compact", { title: `Compact ${dataset}?`, ...compaction(() => ({ dataset })) });

/** `format` is "parquet", or nothing to keep the dataset's. */
export function copy(label, dataset, format) {
  const names = (typed) =>
    typed
      .split(",")
      .map((name) => name.trim())
      .filter(Boolean);
  const kept = (typed) => (typed === "none" ? [] : typed ? names(typed) : null);
  return action(label, {
    fields: () => [
      text("Into", "into", { required: true, placeholder: "A prefix in a zone that can change" }),
      text("Partition by", "partitions", { placeholder: "Some keys, none, or empty for all" }),
      text("Cluster by", "cluster", { placeholder: "Columns, with commas between" }),
    ],
    ...compaction(({ into, partitions, cluster }) => ({
      dataset,
      format,
      into,
      partition_by: kept(partitions.trim()),
      cluster_by: names(cluster),
    })),
  });
}
