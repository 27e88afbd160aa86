// One dataset: its health, the sizes of its partitions and files, its lineage, and its schema with its history.

import { compact, copy } from "../actions.js";
import { get, items, may, mayAt, take } from "../api.js";
import { bars, legend } from "../charts.js";
import { h, link, route } from "../dom.js";
import { count, number, size, when, words } from "../format.js";
import { graph } from "../lineage.js";
import {
  badge,
  card,
  columns,
  empty,
  fileLink,
  heading,
  later,
  muted,
  notice,
  padded,
  path,
  tiles,
  withheld,
} from "../parts.js";
import { paged } from "../table.js";

const PARTITIONS_DRAWN = 400;
const ROWS = 12;
/** A dataset comes with this many of its changes of schema. */
const CHANGES_GIVEN = 100;

export function freshness(info) {
  if (!info.freshness) return null;
  if (info.files === 0) return badge("Empty", "warn");
  return info.stale ? badge("Stale", "warn") : badge("Fresh", "good");
}

export async function dataset(name) {
  const info = await get("/datasets/show", { name });
  const lead = [info.comment, info.owner && `Owned by ${info.owner}`].filter(Boolean).join(" · ");
  const top = (...tools) => [
    h("p", { class: "crumbs" }, link("datasets", {}, "Datasets")),
    heading(path(info.name), lead, tools),
  ];
  if (info.external) return [top(badge("Outside the lake", "info")), lineage(name)];
  if (info.table_format) {
    const why = "Its own log says which of its files count. Ask an engine that reads this format.";
    return [top(badge(info.table_format, "info")), notice("warn", "No figures", why), lineage(name)];
  }

  const health = await get("/datasets/health", { name });
  const mayCompact = health.findings.some((it) => it.kind === "small_files") && (await mayAt("maintain", `${name}/`));
  const mayCopy = may("maintain") && may("write") && (await mayAt("read", `${name}/`));
  const advisesCopy = (advice) => mayCopy && Boolean(advice?.includes(" --into "));
  const formats = info.formats.join(", ");
  return [
    top(h("a", { class: "button", href: route("files", { prefix: `${info.name}/` }) }, "Browse files")),
    tiles(
      [
        "Rows",
        number(info.rows),
        info.pending ? `${count(info.pending, "file")} not read yet` : count(info.columns.length, "column"),
      ],
      ["Files", number(info.files), formats ? `${size(info.bytes)} of ${formats}` : size(info.bytes)],
      [
        "Partitions",
        number(info.partitions),
        info.partitions ? `by ${info.partition_keys.join(", ")}` : "Not partitioned",
      ],
      [
        "Last file",
        when(info.updated) ?? "–",
        info.freshness ? [freshness(info), ` Target ${info.freshness}`] : "No freshness target",
      ],
    ),
    card("Iceberg table", table(info), advisesCopy(info.no_table) && copy("Copy as Parquet", info.name, "parquet")),
    card(
      "Health",
      padded(findings(health, info)),
      mayCompact && compact(info.name),
      health.findings.some((it) => advisesCopy(it.advice)) && copy("Repartition", info.name),
    ),
    card("Checks", checks(info.checks)),
    columns(
      card(
        "Partition sizes",
        later(() => partitions(info)),
      ),
      card("File sizes", fileSizes(health)),
    ),
    lineage(name),
    info.columns_hidden && notice("warn", "Not all shown", "Columns of the files that you may not read are left out."),
    card("Schema", schema(info)),
    card("Schema history", evolution(info)),
    info.unreadable_files.length > 0 &&
      card(
        "Unreadable files",
        paged(
          info.unreadable_files,
          [
            ["File", (file) => fileLink(file.key)],
            ["Cause", (file) => file.cause],
          ],
          null,
          ROWS,
        ),
      ),
  ];
}

/** Text in which commands stand between backticks. */
const withCommands = (text) =>
  text
    .replace(/`\.$/, "`")
    .split("`")
    .map((part, index) => (index % 2 ? h("code", null, part) : part));

const ENGINES = { duckdb: "DuckDB", spark: "Spark", trino: "Trino", pyiceberg: "pyiceberg", polars: "polars" };

function table(info) {
  if (!info.table) {
    const why = info.no_table[0].toUpperCase() + info.no_table.slice(1);
    return padded(notice("warn", "Not offered as a table", withCommands(why)));
  }
  return later(async () => {
    const { engines } = await get("/datasets/attach", { name: info.name, endpoint: location.origin });
    const lines = ({ engine, text }, index) =>
      h("details", { name: "engine", open: index === 0 }, h("summary", null, ENGINES[engine]), h("pre", null, text));
    return padded(h("p", null, "Engines query it as ", h("code", null, info.table), "."), engines.map(lines));
  });
}

function checks(all) {
  if (!all) return withheld("its checks", "the read action on all of it");
  if (!all.length) return padded(muted("None. A [[checks]] table in the rules holds each commit to conditions."));
  return padded(
    muted("A commit that breaks one of these publishes nothing."),
    all.map((check) => h("code", null, check)),
  );
}

function findings(health, { pending }) {
  if (!health.files) return notice("warn", "Empty", "It has no files that you may list.");
  if (!health.findings.length && pending)
    return notice("info", "No findings so far", `It has ${count(pending, "file")} not read yet.`);
  if (!health.findings.length)
    return notice("good", "No findings", "Nothing about its files, partitions or freshness calls for action.");
  return health.findings.map((finding) =>
    notice("warn", words(finding.kind), finding.message, withCommands(finding.advice)),
  );
}

async function partitions(info) {
  if (!info.partitions) return empty("Not partitioned", "Folders named key=value make partitions.");
  const drawn = await take(items("/datasets/partitions", { name: info.name }), PARTITIONS_DRAWN);
  const label = (partition) =>
    partition.path
      .replace(/[^/]*=/g, "")
      .replace(/\/$/, "")
      .slice(-10);
  const point = (partition) => ({
    label: label(partition),
    title: `${partition.path}\n${count(partition.files, "file")}, ${count(partition.rows, "row")}`,
    values: [partition.bytes],
  });
  const summary = `${drawn.length < info.partitions ? "The first " : ""}${count(drawn.length, "partition")}`;
  return padded(
    legend([summary, "accent"]),
    bars({ points: drawn.map(point), series: [["Size", "accent"]], summary, format: size, base: 1024 }),
  );
}

function fileSizes(health) {
  if (!health.files) return empty("No files", "There is nothing here that this key may list.");
  const point = (band) => ({
    label: `< ${size(band.below)}`,
    title: `From ${size(band.from)} to ${size(band.below)}`,
    values: [band.files],
  });
  const summary = `${number(health.small_files)} of ${count(health.files, "file")} small for a target of ${size(health.target_size)}`;
  return padded(
    legend([summary, "info"]),
    bars({ points: health.sizes.map(point), series: [["Files", "info"]], summary }),
  );
}

function lineage(name) {
  const drawing = later(async () => {
    const found = await get("/datasets/lineage", { name });
    if (found.upstream.length + found.downstream.length) return graph(found);
    return empty(
      "No lineage yet",
      "What a transaction reads is upstream of what it writes:",
      "lakegate txn run -- spark-submit job.py",
    );
  });
  return card("Lineage", drawing, legend(["Seen in a transaction", "line"], ["Declared", "line dashed"]));
}

function schema({ columns: all, columns_hidden }) {
  const flat = (column, parent = "") => [
    { ...column, name: parent + column.name },
    ...(column.fields ?? []).flatMap((inner) => flat(inner, `${parent}${column.name}.`)),
  ];
  const value = (bound) => (bound == null ? null : h("span", { class: "value" }, String(bound)));
  return paged(
    all.flatMap((column) => flat(column)),
    [
      ["Column", (column) => [h("strong", null, column.name), " ", column.partition && badge("partition", "info")]],
      ["Type", (column) => h("code", null, column.type)],
      ["Minimum", (column) => value(column.min)],
      ["Maximum", (column) => value(column.max)],
      ["Nulls", (column) => (column.nulls == null ? null : number(column.nulls)), "number"],
    ],
    columns_hidden
      ? withheld("its columns", "the read action")
      : empty("No schema", "Schemas are read from Parquet, JSON Lines and CSV files."),
  );
}

function evolution({ name, history, columns_hidden }) {
  if (columns_hidden) return withheld("its changes of schema", "the read action on all of it");
  const tones = { added: "good", dropped: "bad", retyped: "warn" };
  return paged(
    history.length < CHANGES_GIVEN ? history.toReversed() : () => items("/datasets/history", { name }),
    [
      ["Change", (step) => badge(step.change, tones[step.change]), "tight"],
      ["Column", (step) => h("strong", null, step.column)],
      ["Type", (step) => h("code", null, [step.from, step.to].filter(Boolean).join(" → "))],
      ["Written by", (step) => step.principal],
      ["Commit", (step) => [`v${step.version} `, muted(when(step.time))], "tight"],
    ],
    empty("No changes", "Columns that are added, dropped or retyped will be listed here."),
    ROWS,
  );
}
