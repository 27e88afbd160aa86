// Verifying the lake or a prefix, the verdicts on record, and what an auditor takes away: a report or a proof.

import { action, say, text } from "../actions.js";
import { items, lines, may, me, post, send } from "../api.js";
import { h, saveReply, show } from "../dom.js";
import { count, number, size, stamp, when } from "../format.js";
import {
  badge,
  card,
  dialog,
  empty,
  failure,
  field,
  form,
  input,
  later,
  muted,
  notice,
  padded,
  path,
  stack,
} from "../parts.js";
import { paged } from "../table.js";

const ROWS = 10;

const prefixField = () =>
  field(
    "Prefix",
    input("prefix", { required: !me.oversees, placeholder: me.oversees ? "The whole lake" : "One that you audit" }),
  );

/** The list stays where it is, since only another verification could make it again. */
const acknowledge = ({ key }, named, redraw) =>
  action("Acknowledge", {
    fields: () => text("Reason", "reason", { required: true }),
    preview: () =>
      say(`The finding at ${key} will no longer fail a verification. It stays on the record, with your name.`),
    async act({ reason }) {
      const { items: explained } = await post("/audit/acknowledgements", { key, reason });
      const covers = (finding) => explained.some((it) => it.key === finding.key && it.kind === finding.kind);
      for (const finding of named.filter(covers)) Object.assign(finding, { reason, principal: me.principal });
    },
    after: redraw,
  });

/** Green is for a verdict with nothing to add. `doubt` is what an earlier run leaves open. */
function headline({ ok, checked, unchecked, unhashed, time, deep, prefix }, found, acknowledged, doubt) {
  const depth = deep ? "every byte hashed again" : "sizes and ETags compared";
  const scope = `${count(checked, "file")}${prefix ? ` under ${prefix}` : ""} checked at ${stamp(time)}, ${depth}.`;
  const exceptions = [
    acknowledged > 0 && `${count(acknowledged, "finding")} acknowledged.`,
    unchecked > 0 && `${count(unchecked, "file")} could not be checked.`,
    deep &&
      unhashed > 0 &&
      `The ledger has no hash of ${count(unhashed, "file")}, so only size and ETag were compared.`,
    doubt,
  ].filter(Boolean);
  if (!ok) return notice("bad", count(found, "finding"), scope, ...exceptions);
  if (exceptions.length) return notice("warn", "Passed with exceptions", scope, ...exceptions);
  return notice("good", "The bucket matches the ledger", scope);
}

function findings(named) {
  const mayAcknowledge = (it) => !it.reason && it.kind !== "unrecorded" && may("admin");
  const kind = (it) => (it.reason ? badge(`${it.kind}, acknowledged`, "warn") : badge(it.kind, "bad"));
  const columns = [
    ["Finding", kind, "tight"],
    ["Key", (it) => stack(path(it.key), it.reason ? `${it.principal}: ${it.reason}` : it.detail)],
    ["Action", (it, redraw) => (mayAcknowledge(it) ? acknowledge(it, named, redraw) : null), "tight"],
  ];
  return paged(named, columns, null, ROWS);
}

/** A quick run cannot clear what the last deep one found. */
async function doubtAfter(verdict) {
  if (verdict.deep || !me.oversees) return null;
  for await (const earlier of items("/audit/verdicts")) {
    if (earlier.deep)
      return (
        !earlier.ok &&
        `The last deep run had ${count(earlier.findings, "finding")}. Hash every byte to see whether they stand.`
      );
  }
}

/** The findings that a recorded verdict names, each with the explanation that it has got since. */
async function namedBy({ first, time, version }) {
  const named = first.map(([kind, key]) => ({ kind, key }));
  for await (const line of named.length ? items("/log", { action: "acknowledge", from: time }) : []) {
    const key = line.bucket ? `s3://${line.bucket}/${line.key}` : line.key;
    const covers = (it) => line.version > version && it.key === key && line.detail.startsWith(`${it.kind}: `);
    for (const it of named.filter(covers)) {
      Object.assign(it, { reason: line.detail.slice(it.kind.length + 2), principal: line.principal });
    }
  }
  return named;
}

const allFindings = (verdict) => verdict.findings + (verdict.acknowledged ?? 0);

const cut = (verdict) =>
  allFindings(verdict) > verdict.first.length &&
  `The ledger's record names ${verdict.first.length || "none"} of its ${count(allFindings(verdict), "finding")}.`;

async function recorded(verify) {
  if (!me.oversees) return empty("Verify a prefix", "You may not see the verdicts on the whole lake.");
  const { value: last } = await items("/audit/verdicts").next();
  if (!last) return empty("Not verified yet", "A verification compares the ledger, the catalog and the bucket.");
  // A quick run would not find again what a deep one found.
  const how = `To list them all, the lake is verified again${last.deep ? ", and every byte is hashed" : ""}.`;
  return [
    padded(headline(last, last.findings, last.acknowledged, await doubtAfter(last))),
    findings(await namedBy(last)),
    cut(last) &&
      padded(
        muted(cut(last), " ", how),
        form("List all findings", () => verify({ deep: last.deep, prefix: "" })),
      ),
  ];
}

async function fresh(verdict) {
  const { findings: found, acknowledged, more_findings } = verdict;
  const rest = more_findings > 0 && `${number(more_findings)} more are not named. Verify a narrower prefix for them.`;
  return [
    padded(headline(verdict, found.length + more_findings, acknowledged.length, await doubtAfter(verdict))),
    findings([...found, ...acknowledged]),
    rest && padded(muted(rest)),
  ];
}

export function verification(onRecorded) {
  /** A failure is shown here, because progress takes the place of a button that may have begun the run. */
  const verify = (values) => run(values).catch((error) => show(result, failure(error)));
  const result = later(() => recorded(verify));
  result.setAttribute("aria-live", "polite");

  async function run({ deep, prefix }) {
    const response = await send("POST", "/audit/verify/stream", {}, { deep: Boolean(deep), prefix, record: !prefix });
    for await (const { progress, verdict, error } of lines(response)) {
      if (error) return show(result, padded(notice("bad", "The verification could not finish", error.message)));
      if (verdict) {
        onRecorded();
        return show(result, await fresh(verdict));
      }
      const bar = h("progress", {
        value: progress.total_bytes && progress.bytes / progress.total_bytes,
        "aria-label": "Progress",
      });
      show(result, padded(bar, muted(`${count(progress.files, "file")} and ${size(progress.bytes)} checked so far`)));
    }
    show(
      result,
      padded(notice("bad", "The verification broke off", "The connection to the gateway was lost. Run it again.")),
    );
  }
  const deep = h("label", { class: "check" }, h("input", { type: "checkbox", name: "deep" }), "Hash every byte");
  return card("Last verdict", result, form("Verify now", verify, prefixField(), deep));
}

function outcome(it) {
  if (!it.ok) return badge(count(it.findings, "finding"), "bad");
  return it.acknowledged || it.unchecked ? badge("With exceptions", "warn") : badge("Clean", "good");
}

function details(verdict) {
  if (!verdict.first.length) return null;
  const body = async () => [cut(verdict) && padded(muted(cut(verdict))), findings(await namedBy(verdict))];
  const onclick = () => dialog(`Findings at ${stamp(verdict.time)}`, "drawer", later(body));
  return h("button", { type: "button", onclick }, "Findings");
}

export const verdicts = () =>
  paged(
    () => items("/audit/verdicts"),
    [
      ["Verdict", outcome, "tight"],
      ["When", (it) => when(it.time), "tight"],
      ["By", (it) => it.principal],
      ["Depth", (it) => (it.deep ? "Deep" : "Quick"), "tight"],
      ["Files", (it) => number(it.checked), "number"],
      ["Details", details, "tight"],
    ],
    empty("None yet", "Each verdict on the whole lake enters the ledger."),
    5,
  );

export function report() {
  async function download({ prefix, from, to }) {
    const period = { from: from && `${from}T00:00:00Z`, to: to && `${to}T23:59:59.999Z` };
    await saveReply(await send("GET", "/audit/report", { prefix, ...period }), "lakegate-audit-report.html");
  }
  const day = (label, name) => field(label, input(name, { type: "date" }));
  return padded(
    muted(
      "One page with the verdict, each source, refusals, holds, erasures and who had access. Without dates, it covers all time.",
    ),
    form("Download report", download, prefixField(), day("From", "from"), day("To", "to")),
  );
}

export const saveProof = async (key) =>
  saveReply(await send("POST", "/audit/proofs", {}, { key }), `${key.split("/").pop()}.proof`);

export const proof = () =>
  padded(
    muted("It shows who recorded a file's bytes and when. lakegate audit check reads it with no access to the lake."),
    form("Download proof", ({ key }) => saveProof(key), text("Key", "key", { required: true })),
  );
