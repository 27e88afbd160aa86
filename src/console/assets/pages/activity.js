// What has happened and what is under way: commits, open transactions, jobs and refusals.

import { action, revert, say } from "../actions.js";
import { get, items, may, me, post } from "../api.js";
import { h } from "../dom.js";
import { count, folderOf, number, size, when, words } from "../format.js";
import {
  badge,
  datasetLink,
  empty,
  fileLink,
  filter,
  heading,
  input,
  later,
  load,
  muted,
  notice,
  path,
  stack,
  tabs,
  withheld,
} from "../parts.js";
import { paged } from "../table.js";

/** A job that has moved all its files is kept for far longer than this. */
const YEAR_MS = 365 * 86_400_000;
const WATCH_MS = 2000;
const VIEWS = { commits, transactions, jobs, refusals, webhooks };
const NAMES = {
  commits: "Commits",
  transactions: "Open transactions",
  jobs: "Jobs",
  refusals: "Refusals",
  webhooks: "Webhooks",
};

export function activity({ view, prefix, principal }) {
  if (!Object.hasOwn(VIEWS, view)) view = "commits";
  const body = later(() => VIEWS[view]({ prefix, principal, newest_first: true }));
  const box = (name, value) => input(name, { value, placeholder: words(name), "aria-label": words(name) });
  const narrow =
    ["commits", "refusals"].includes(view) &&
    filter("Filter", "activity", { view }, box("prefix", prefix), box("principal", principal));
  const bar = h("header", null, tabs("activity", { prefix, principal }, "view", NAMES, view), narrow);
  return [
    heading("Activity", "Newest first, within what this key may see."),
    h("section", { class: "card", "aria-label": NAMES[view] }, bar, body),
  ];
}

/** The log has a line for each change; this joins the lines of each version. */
async function* byVersion(query) {
  let commit = null;
  for await (const line of items("/log", query)) {
    if (commit?.version !== line.version) {
      if (commit) yield commit;
      commit = { ...line, actions: new Map(), bytes: 0 };
    }
    commit.actions.set(line.action, (commit.actions.get(line.action) ?? 0) + 1);
    commit.bytes += line.size ?? 0;
    // A line with a key carries the commit's message, which says more than any other detail.
    if (line.key && !commit.key) Object.assign(commit, { key: line.key, bucket: line.bucket, detail: line.detail });
    while (line.key && commit.key !== line.key && !(/(^|\/)$/.test(commit.key) && line.key.startsWith(commit.key))) {
      commit.key = folderOf(commit.key.replace(/\/$/, ""));
    }
  }
  if (commit) yield commit;
}

function commits(query) {
  const tones = { put: "good", delete: "bad" };
  const change = ([action, times]) =>
    badge(`${action.replaceAll("_", " ")}${times > 1 ? ` × ${number(times)}` : ""}`, tones[action] ?? "info");
  const isImmutable = ({ key }) => me.zones.some((zone) => zone.immutable && key.startsWith(zone.prefix));
  const mayUndo = (commit) =>
    may("write") &&
    may("delete") &&
    commit.key != null &&
    !commit.bucket &&
    !isImmutable(commit) &&
    (commit.actions.has("put") || commit.actions.has("delete"));
  function subject(commit) {
    if (!commit.key) return commit.detail?.replace(/: \{".*/s, "");
    if (commit.bucket) return path(`s3://${commit.bucket}/${commit.key}`);
    return stack(may("list") ? fileLink(commit.key) : path(commit.key), commit.detail);
  }
  return paged(
    () => byVersion(query),
    [
      ["Version", (commit) => h("strong", null, `v${commit.version}`), "tight"],
      ["When", (commit) => when(commit.time), "tight"],
      ["By", (commit) => commit.principal, "tight"],
      [
        "Changes",
        (commit) =>
          h("div", { class: "chips" }, [...commit.actions].map(change), commit.transaction && badge("transaction")),
        "changes",
      ],
      ["What", subject],
      ["Size", (commit) => (commit.bytes ? size(commit.bytes) : null), "number"],
      ["Action", (commit) => (mayUndo(commit) ? revert(commit.version) : null), "tight"],
    ],
    empty("No commits to show", "Every write makes one. You see those of the keys that you may list."),
  );
}

/** The keys that a transaction changes. The API counts those that this key may not list, a page at a time. */
function staged({ id }) {
  async function* changes() {
    let after = null;
    do {
      const page = await get(`/transactions/${id}`, { after });
      yield* page.changes;
      yield* Array(page.hidden).fill({});
      after = page.next;
    } while (after);
  }
  const columns = [
    ["Change", (it) => it.change && badge(it.change, it.change === "deleted" ? "bad" : "good"), "tight"],
    ["File", (it) => (it.key ? path(it.key) : muted("A file that you may not list"))],
  ];
  return paged(changes, columns, null, 5);
}

function transactions() {
  const end = (label, it, ...consequence) =>
    action(label, {
      title: `${label} this ${it.job ? "job" : "transaction"}?`,
      preview: () => [consequence, staged(it)],
      act: () => post(`/transactions/${it.id}/${label.toLowerCase()}`),
    });
  const abort = (it) =>
    end(
      "Abort",
      it,
      say(`${it.principal}'s job will fail, and its ${count(it.files, "staged file")} will be discarded.`),
    );
  // Nobody else is left to commit a job that has died.
  const commit = (it) =>
    end(
      "Commit",
      it,
      say(`${count(it.files, "file")} will be published, in one commit.`),
      notice(
        "warn",
        "The job may be incomplete",
        "Files that it had not moved yet are left out. To get them all, run it again.",
      ),
    );
  const title = ({ job, message }) =>
    job ? [badge("Atomic job", "info"), " ", message?.replace(/^job /, "")] : (message ?? "No message");
  return paged(
    () => items("/transactions"),
    [
      ["Transaction", (it) => stack(title(it), h("code", null, it.id))],
      ["Owner", (it) => it.principal, "tight"],
      ["Base", (it) => `v${it.base_version}`, "tight"],
      ["Replaces", (it) => (it.replace.length ? it.replace.map((prefix) => stack(path(prefix))) : null)],
      ["Staged", (it) => stack(count(it.files, "file"), size(it.bytes)), "number"],
      ["Expires", (it) => (Date.parse(it.expires) - Date.now() > YEAR_MS ? "Never" : when(it.expires)), "tight"],
      ["Action", (it) => h("div", { class: "chips" }, it.job && commit(it), abort(it)), "tight"],
    ],
    empty(
      "No open transactions that you may see",
      "You see your own, and an admin of the whole lake sees all. A job's writes appear all at once, or not at all, when it runs like this:",
      "lakegate txn run -- COMMAND",
    ),
  );
}

function jobs() {
  const none = empty(
    "No jobs to show",
    "Compaction and retention run here, by schedule or by hand:",
    "lakegate compact DATASET",
  );
  if (!me.oversees && !may("maintain")) return withheld("jobs", "the maintain, audit or admin action");
  const tones = { done: "good", failed: "bad", running: "info" };
  const outcome = (job) =>
    job.kind === "expire"
      ? `${count(job.deleted, "file")} deleted`
      : `${count(job.files_taken, "file")} into ${number(job.files_written)}`;
  const done = (job) =>
    h("progress", {
      value: job.state === "done" ? 1 : job.partitions_done / (job.partitions || 1),
      "aria-label": "Progress",
    });
  const columns = [
    ["Job", (job) => stack(words(job.kind), job.scheduled ? "On schedule" : `By ${job.principal}`), "tight"],
    ["Dataset", (job) => (job.kind === "expire" ? path(job.dataset || "Whole lake") : datasetLink(job.dataset))],
    ["State", (job) => badge(job.state, tones[job.state]), "tight"],
    [
      "Progress",
      (job) => stack(done(job), `${number(job.partitions_done)} of ${count(job.partitions, "partition")}`),
      "tight",
    ],
    ["Outcome", (job) => stack(outcome(job), job.error ?? job.left[0]?.reason)],
    ["Started", (job) => when(job.created), "tight"],
  ];
  const place = h("div");
  async function list() {
    const { items: newest, next } = await get("/jobs");
    if (newest.some((job) => ["queued", "running"].includes(job.state))) {
      setTimeout(() => place.isConnected && load(place, list), WATCH_MS);
    }
    return paged(next ? () => items("/jobs") : newest, columns, none);
  }
  return load(place, list);
}

function refusals(query) {
  const verdict = (it) => (it.waived ? badge(`${it.code} (waived)`, "warn") : badge(it.code, "bad"));
  return paged(
    () => items("/refusals", { ...query, limit: 200 }),
    [
      ["When", (it) => when(it.time), "tight"],
      ["Who", (it) => stack(it.principal, it.address), "tight"],
      ["Refusal", (it) => stack(verdict(it), it.action), "tight"],
      ["Key and reason", (it) => stack(path(it.key), it.message)],
    ],
    empty("No refusals to show", "Requests that the rules turn down are listed here with their reasons."),
  );
}

async function webhooks() {
  if (!me.oversees) return withheld("webhooks", "the audit or admin action on the whole lake");
  const state = (it) =>
    it.error
      ? stack(badge("Failing", "bad"), ["It began ", when(it.failing_since), `: ${it.error}`])
      : badge("No failure", "good");
  return paged(
    (await get("/status")).webhooks,
    [
      ["Webhook", (it) => h("strong", null, it.name)],
      ["Delivered up to", (it) => `v${it.delivered}`, "tight"],
      ["State", state],
    ],
    empty("No webhooks", "A [[webhooks]] table in the rules sends each commit to an address."),
  );
}
