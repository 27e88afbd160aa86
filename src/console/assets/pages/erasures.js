// Erasures: asking for one, all that an approver must see, and how each stands.

import { action, listOf, prefixWarning, say, text } from "../actions.js";
import { get, items, may, me, post, take } from "../api.js";
import { h } from "../dom.js";
import { count, number, when } from "../format.js";
import { badge, card, dialog, empty, later, load, notice, path, stack } from "../parts.js";
import { paged } from "../table.js";

const ROWS = 10;
/** The most files that a request names. */
const NAMED = 10_000;
const WATCH_MS = 2000;
/** The states in which somebody may have to act, most urgent first. */
const URGENT = ["requested", "held", "incomplete", "waiting", "running"];

const ERASURE_STATES = {
  requested: ["Awaiting approval", "warn"],
  waiting: ["Approved", "info"],
  held: ["Stopped by a hold", "warn"],
  running: ["Running", "info"],
  complete: ["Complete", "good"],
  incomplete: ["Incomplete", "bad"],
  cancelled: ["Cancelled"],
};

const state = (it) =>
  stack(badge(...ERASURE_STATES[it.state]), it.state === "waiting" && ["Starts ", when(it.not_before)]);

const target = (it) =>
  it.column ? `Rows chosen by ${it.column}` : `All of ${count(it.files, it.expired ? "expired file" : "file")}`;

/** All that will change and all that will stay, or that this key may not see it. */
async function particulars(id) {
  const it = await get(`/erasures/${id}`);
  const isCut = it.keys.length === NAMED;
  const isHidden = (it.column && it.rows == null) || (!isCut && it.keys.length < it.files);
  const files = count(it.files + it.derived.length, "file");
  return [
    say(target(it), ` under ${it.prefix} will be destroyed, old versions included. This cannot be undone.`),
    it.value != null && say(h("code", null, `${it.column} = ${it.value}`)),
    isHidden
      ? notice(
          "warn",
          "You may not see all that will change or stay",
          "That takes the list and read actions on all its files.",
        )
      : say(
          h("strong", null, `${files} will change`),
          it.column && `, losing ${count(it.rows, "row")} in all versions`,
          ".",
        ),
    isCut && it.files > NAMED && say(`The first ${number(NAMED)} are named.`),
    it.warnings.map((warning) => notice("warn", "Note", warning)),
    listOf("Will change", it.keys),
    listOf("Will change, because its rows were compacted into them", it.derived),
    listOf("Copies that stay", it.copies),
    listOf("Unreadable, so they stay", it.unreadable),
    listOf("Out of reach, so they stay", it.out_of_reach),
  ];
}

function actions(it) {
  if (it.state === "incomplete") {
    const left = h(
      "div",
      { class: "steps" },
      say(`${count(it.left.count, "thing")} may still hold it.`),
      listOf("Named", it.left.named),
    );
    return h("button", { type: "button", onclick: () => dialog("What is left", "confirm", left) }, "What is left");
  }
  if (!["requested", "waiting", "held"].includes(it.state)) return null;
  const mayApprove = !it.approved && may("erase") && it.requested.principal !== me.principal;
  const step = (name) => () => post(`/erasures/${it.id}/${name}`);
  const nothing = () => say("Nothing will be erased, and the cancellation goes on the record.");
  return h(
    "div",
    { class: "chips" },
    mayApprove &&
      action("Approve", { title: "Approve this erasure?", preview: () => particulars(it.id), act: step("approve") }),
    action("Cancel erasure", { title: "Cancel this erasure?", preview: nothing, act: step("cancel") }),
  );
}

const request = () =>
  action("Request erasure", {
    fields: () => [
      text("Prefix", "prefix", { required: true }),
      text("Only rows where", "where", { placeholder: "customer_id=cus_42, or empty for whole files" }),
      text("Reason", "reason", { required: true }),
    ],
    preview: async ({ prefix, where }) => [
      await prefixWarning(prefix),
      say(`This asks to erase ${where ? `the rows where ${where}` : "every file"} under ${prefix}.`),
      say("Nothing changes until another principal approves. The request then lists its files, and can be cancelled."),
    ],
    async act({ prefix, where, reason }) {
      const { id } = await post("/erasures", { prefix, where: where || null, reason });
      return h(
        "div",
        { class: "steps" },
        notice("info", "Requested"),
        later(() => particulars(id)),
      );
    },
  });

export function erasures() {
  const place = h("div");
  async function list() {
    const all = await take(items("/erasures"), Infinity);
    const rank = (it) => (URGENT.includes(it.state) ? URGENT.indexOf(it.state) : URGENT.length);
    all.sort((a, b) => rank(a) - rank(b) || b.requested.version - a.requested.version);
    if (all.some((it) => it.state === "running")) setTimeout(() => place.isConnected && load(place, list), WATCH_MS);
    return paged(
      all,
      [
        ["What", (it) => stack(path(it.prefix), target(it))],
        ["Reason", (it) => it.reason],
        ["Requested", (it) => stack(it.requested.principal, when(it.requested.time)), "tight"],
        ["State", state, "tight"],
        ["Action", actions, "tight"],
      ],
      empty(me.oversees ? "No erasures" : "No erasures that you may see", "One principal asks, and another approves."),
      ROWS,
    );
  }
  return card("Erasures", load(place, list), may("erase") && request());
}
