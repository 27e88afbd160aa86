// The lake at a glance: its size, its recent writes and refusals, its zones, and how fresh each source is.

import { get, items, me, take } from "../api.js";
import { bars, legend } from "../charts.js";
import { h, link } from "../dom.js";
import { count, number, size, stamp, sum, when } from "../format.js";
import {
  badge,
  card,
  columns,
  datasetLink,
  empty,
  heading,
  later,
  muted,
  notice,
  padded,
  stack,
  tabs,
  tiles,
} from "../parts.js";
import { paged } from "../table.js";
import { freshness } from "./dataset.js";

/** The totals on this page cover at most this many datasets. */
const DATASETS = 2000;
const ROWS = 8;
/** For each period: its name, the length of a bar, and the number of bars. */
const PERIODS = { hour: ["Hour", "1m", 60], day: ["Day", "30m", 48], weeks: ["2 weeks", "6h", 56] };

export async function lake(state) {
  const [all, status] = await Promise.all([take(items("/datasets"), DATASETS), get("/status")]);
  const datasets = all.filter((dataset) => !dataset.external);
  const stale = datasets.filter((dataset) => dataset.stale).length;
  const settled = status.unsettled ? `${count(status.unsettled, "file")} still settling` : "The bucket is up to date";
  return [
    heading("Lake", `What ${me.principal} can see in s3://${me.bucket}.`),
    status.blocked > 0 &&
      notice(
        "bad",
        `${count(status.blocked, "key")} cannot be settled`,
        "The bucket was changed behind the gateway. An audit names the files.",
      ),
    all.length === DATASETS && notice("warn", `These totals cover the first ${number(DATASETS)} datasets`),
    tiles(
      ["Datasets", number(datasets.length), stale ? `${stale} behind target` : "None behind target"],
      ["Files", number(sum(datasets, "files")), count(sum(datasets, "rows"), "row")],
      ["Size", size(sum(datasets, "bytes")), `in ${count(me.zones.length, "zone")}`],
      ["Version", `v${status.version}`, settled],
    ),
    pulse(state),
    h(
      "div",
      { class: "zones" },
      me.zones.map((zone) => zoneCard(zone, datasets)),
    ),
    columns(card("Sources", sources(datasets)), card("Freshness", targets(datasets))),
  ];
}

function pulse(state) {
  const age = (Date.now() - Date.parse(me.created)) / 3_600_000;
  const fitting = age < 1 ? "hour" : age < 24 ? "day" : "weeks";
  const period = Object.hasOwn(PERIODS, state.period) ? state.period : fitting;
  const [, step, steps] = PERIODS[period];
  const chart = later(async () => {
    const { points, complete } = await get("/activity", { step, steps });
    const [commits, refusals] = [count(sum(points, "commits"), "commit"), count(sum(points, "refusals"), "refusal")];
    const day = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
    const label = (from) => (period === "weeks" ? day.format(new Date(from)) : from.slice(11, 16));
    return padded(
      legend([commits, "accent"], [refusals, "bad"]),
      bars({
        points: points.map((point) => ({
          label: label(point.from),
          title: stamp(point.from),
          values: [point.commits, point.refusals],
        })),
        series: [
          ["Commits", "accent"],
          ["Refusals", "bad"],
        ],
        summary: `${commits} and ${refusals}`,
      }),
      !complete && muted("There is too much to count here, so the earlier bars are too low."),
    );
  });
  const names = Object.fromEntries(Object.entries(PERIODS).map(([key, [name]]) => [key, name]));
  return card("Writes and refusals", chart, tabs("lake", {}, "period", names, period));
}

/** The longest prefix wins, as in the rules. */
const zoneOf = (dataset) =>
  me.zones
    .filter((zone) => `${dataset.name}/`.startsWith(zone.prefix))
    .sort((a, b) => b.prefix.length - a.prefix.length)[0];

function zoneCard(zone, datasets) {
  const own = datasets.filter((dataset) => zoneOf(dataset) === zone);
  const totals = [count(own.length, "dataset"), count(sum(own, "files"), "file"), size(sum(own, "bytes"))].join(" · ");
  const body = padded(
    h("p", null, own.length ? totals : muted("Nothing here yet")),
    h(
      "p",
      { class: "detail" },
      link("files", { prefix: zone.prefix }, zone.prefix || "/"),
      zone.layouts.join(" or ") || "…",
    ),
  );
  const kept = zone.immutable ? badge("Written once", "good") : badge(`History ${zone.history ?? "forever"}`);
  return card(zone.name, body, zone.transactions_required && badge("Transactions only", "info"), kept);
}

function sources(datasets) {
  const prefixOf = (dataset) => /^(.*\/)?source=[^/]+\//.exec(`${dataset.name}/`)?.[0];
  const rows = [...Map.groupBy(datasets.filter(prefixOf), prefixOf)].map(([prefix, own]) => ({ prefix, own }));
  const name = ({ prefix, own }) =>
    stack(link("files", { prefix }, prefix.slice(prefix.lastIndexOf("=") + 1, -1)), count(own.length, "dataset"));
  const none = empty("No sources yet", "A source appears with its first file under a source= folder.");
  return paged(
    rows,
    [
      ["Source", name],
      ["Files", ({ own }) => number(sum(own, "files")), "number"],
      ["Size", ({ own }) => size(sum(own, "bytes")), "number"],
      [
        "Last file",
        ({ own }) =>
          when(
            own
              .map((dataset) => dataset.updated ?? "")
              .sort()
              .at(-1),
          ),
        "tight",
      ],
    ],
    none,
    ROWS,
  );
}

function targets(datasets) {
  const rows = datasets.filter((dataset) => dataset.freshness).sort((a, b) => b.stale - a.stale);
  const none = empty(
    "No freshness targets",
    "Say how often a dataset should get new files:",
    "lakegate dataset set NAME --freshness 1h",
  );
  return paged(
    rows,
    [
      ["Dataset", (dataset) => stack(datasetLink(dataset.name), ["Last file ", when(dataset.updated)])],
      ["Target", (dataset) => dataset.freshness, "number"],
      ["State", freshness, "tight"],
    ],
    none,
    ROWS,
  );
}
