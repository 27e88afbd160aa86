// The lake at a glance: its size, its recent writes and refusals, its zones, and how fresh each source is.

import { accessKeyInUse, get, items, may, mayAt, me, take } from "../api.js";
import { bars, legend } from "../charts.js";
import { h, link, visit } from "../dom.js";
import { count, number, size, stamp, sum, when } from "../format.js";
import {
  badge,
  card,
  columns,
  datasetLink,
  empty,
  form,
  heading,
  later,
  muted,
  notice,
  padded,
  path,
  stack,
  tabs,
  tiles,
  withheld,
} from "../parts.js";
import { paged } from "../table.js";
import { freshness } from "./dataset.js";

/** The totals on this page cover at most this many datasets. */
const DATASETS = 2000;
/** The most keys that a status names. */
const STUCK_NAMED = 1000;
const ROWS = 8;
/** For each period: its name, the length of a bar, and the number of bars, with one more since the last is not over. */
const PERIODS = { hour: ["Hour", "1m", 61], day: ["Day", "30m", 49], weeks: ["2 weeks", "6h", 57] };

export async function lake(state) {
  const [all, status] = await Promise.all([take(items("/datasets"), DATASETS), get("/status")]);
  const datasets = all.filter((dataset) => !dataset.external);
  const stale = datasets.filter(isLate).length;
  const isBehind = status.unsettled > 0 || status.blocked > 0;
  const settled = isBehind ? "The bucket is behind" : "The bucket is up to date";
  const failing = (status.webhooks ?? []).filter((hook) => hook.error);
  const totals = [
    ["Datasets", number(datasets.length), stale ? `${stale} behind target` : "None behind target"],
    ["Files", number(sum(datasets, "files")), count(sum(datasets, "rows"), "row")],
    ["Size", size(sum(datasets, "bytes")), `in ${count(me.zones.length, "zone")}`],
  ];
  const listed = (title, body) => card(title, may("list") ? body(datasets) : withheld("this", "the list action"));
  return [
    heading("Lake", `What ${me.principal} can see in s3://${me.bucket}.`),
    status.blocked > 0 &&
      notice(
        "bad",
        `${count(status.blocked, "key")} cannot be settled`,
        "The bucket was changed behind the gateway. An audit names the files.",
      ),
    status.warnings.map((warning) => notice("warn", "Needs attention", warning)),
    failing.length > 0 &&
      notice(
        "warn",
        `${count(failing.length, "webhook")} cannot deliver`,
        link("activity", { view: "webhooks" }, "See why"),
      ),
    status.stuck_count > 0 && stuck(status),
    all.length === 0 && (await firstSteps()),
    all.length === DATASETS && notice("warn", `These totals cover the first ${number(DATASETS)} datasets`),
    tiles(...totals.map((tile) => (may("list") ? tile : [tile[0], "–", "You may not see this"])), [
      "Version",
      `v${status.version}`,
      settled,
    ]),
    pulse(state),
    h(
      "div",
      { class: "zones" },
      me.zones.map((zone) => zoneCard(zone, datasets)),
    ),
    columns(listed("Sources", sources), listed("Freshness", targets)),
  ];
}

function stuck({ stuck, stuck_count }) {
  const why = "Clients of the gateway read them as usual, but readers of the bucket do not see their last change.";
  const unnamed = stuck_count - stuck.length;
  const rest = stuck.length < STUCK_NAMED ? "You may not see" : "This list leaves out";
  const columns = [
    ["Key", (it) => path(it.key)],
    ["The store's answer", (it) => it.error],
  ];
  const retry = () => get("/status", { wait: true }).then(() => visit());
  return card(
    "Keys that cannot settle",
    [
      padded(
        notice(
          "bad",
          `The store keeps failing at ${count(stuck_count, "key")}`,
          why,
          unnamed > 0 && `${rest} ${number(unnamed)} of them.`,
        ),
      ),
      paged(stuck, columns, null, 5),
    ],
    stuck.length > 0 && form("Try again now", retry),
  );
}

/** Commands that land a first file, in a zone that takes any key from this caller. */
async function firstSteps() {
  const keys = me.zones.map((zone) => `${zone.prefix}first/rows.jsonl`);
  const allowed = await Promise.all(keys.map((key) => mayAt("write", key)));
  const key = keys.findLast((_, index) => allowed[index]);
  if (!key || !accessKeyInUse) return null;
  const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;
  const commands = [
    `export AWS_ENDPOINT_URL=${quoted(location.origin)} AWS_DEFAULT_REGION=us-east-1`,
    `export AWS_ACCESS_KEY_ID=${quoted(accessKeyInUse)}`,
    `printf 'Secret key: ' && read -rs AWS_SECRET_ACCESS_KEY && export AWS_SECRET_ACCESS_KEY`,
    `echo '{"id": 1}' | aws s3 cp - ${quoted(`s3://${me.bucket}/${key}`)}`,
  ];
  const lead = h("p", null, "Any S3 client writes here. Paste this into a shell that has the AWS CLI:");
  return card("Land a first file", padded(lead, h("pre", null, commands.join(" &&\n"))));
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
    h("p", null, own.length ? totals : muted(may("list") ? "No files that you may list" : "You may not see its files")),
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
  const none = empty("No sources that you may list", "A source appears with its first file under a source= folder.");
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

function isLate(dataset) {
  return dataset.stale || (Boolean(dataset.freshness) && dataset.files === 0);
}

function targets(datasets) {
  const rows = datasets.filter((dataset) => dataset.freshness).sort((a, b) => isLate(b) - isLate(a));
  const none = empty(
    "No freshness targets on files that you may list",
    "Say how often a dataset should get new files:",
    "lakegate dataset set NAME --freshness 1h",
  );
  return paged(
    rows,
    [
      ["Dataset", (dataset) => stack(datasetLink(dataset.name), dataset.updated && ["Last file ", when(dataset.updated)])],
      ["Target", (dataset) => dataset.freshness, "number"],
      ["State", freshness, "tight"],
    ],
    none,
    ROWS,
  );
}
