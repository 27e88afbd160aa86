// Who may do what, and why.

import { get, me } from "../api.js";
import { h, show } from "../dom.js";
import { card, empty, field, filter, form, heading, input, later, muted, notice, padded, path } from "../parts.js";
import { paged } from "../table.js";

const ACTIONS = ["list", "read", "write", "delete", "backfill", "describe", "maintain", "audit", "erase", "admin"];
const CHANGING = new Set(["write", "delete", "backfill", "erase", "admin"]);
const PREFIXES_SHOWN = 8;

export async function access({ prefix = "" }) {
  const top = heading("Access", "Nothing is allowed until it is granted, and a deny wins.");
  if (!me.oversees) {
    const closed = empty("Only admins and auditors see everybody's access", "You can ask about your own above.");
    return [top, explainer([]), card("Who may do what", closed)];
  }
  const { principals, prefixes } = await get("/rules/outline");
  const matching = [...new Set([...(prefix ? [prefix] : []), ...prefixes.filter((it) => it.startsWith(prefix))])];
  const narrow = filter(
    "Show",
    "access",
    {},
    input("prefix", { value: prefix, placeholder: "Any prefix, such as raw/", "aria-label": "Prefix" }),
  );
  return [
    top,
    card(
      "Who may do what",
      later(() => matrix(principals, matching)),
      narrow,
    ),
    explainer(principals),
  ];
}

async function matrix(principals, prefixes) {
  const shown = prefixes.slice(0, PREFIXES_SHOWN);
  const answers = await Promise.all(shown.map((prefix) => get("/rules/who", { prefix })));
  const column = (prefix, index) => {
    const byPrincipal = new Map(answers[index].items.map((it) => [it.principal, it]));
    return [path(prefix || "/"), (principal) => chips(byPrincipal.get(principal)), "prefix"];
  };
  const more =
    prefixes.length > shown.length
      ? ` The rules name ${prefixes.length - shown.length} more prefixes; type the start of one above.`
      : "";
  return [
    paged(principals, [["Principal", (principal) => h("strong", null, principal), "tight"], ...shown.map(column)]),
    padded(
      muted(
        "A dashed action (*) holds on only a part of the prefix. No action overrides layout, immutability or a hold.",
        more,
      ),
    ),
  ];
}

function chips(access) {
  if (!access) return null;
  if (access.actions.length === ACTIONS.length && !access.partial.length)
    return h("span", { class: "badge warn" }, "all actions");
  const chip = (action) => {
    const isPartial = access.partial.includes(action);
    return h(
      "span",
      { class: `badge ${CHANGING.has(action) ? "warn" : "info"} ${isPartial ? "partial" : ""}` },
      action,
      isPartial && "*",
    );
  };
  return h("div", { class: "chips" }, access.actions.map(chip));
}

function explainer(principals) {
  const answer = h("div", { "aria-live": "polite" });
  async function explain(question) {
    show(answer);
    const { allowed, reason } = await get("/rules/explain", question);
    show(answer, notice(allowed ? "good" : "bad", allowed ? "Allowed" : "Refused", reason));
  }
  const options = (names) => names.map((name) => h("option", { selected: name === "read" }, name));
  const question = form(
    "Explain",
    explain,
    field(
      "Principal",
      input("principal", { value: me.principal, required: true, readonly: !me.oversees, list: "principals" }),
    ),
    h("datalist", { id: "principals" }, options(principals)),
    field("Action", h("select", { name: "action" }, options(ACTIONS))),
    field("Key", input("key", { required: true, class: "wide", placeholder: "processed/orders/part-0.parquet" })),
  );
  return card("Explain a decision", padded(question, answer));
}
