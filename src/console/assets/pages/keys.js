// Keys and delegated grants: what admins hand out without a change of the rules.

import { action, say, text } from "../actions.js";
import { get, items, may, me, post, remove } from "../api.js";
import { h } from "../dom.js";
import { when } from "../format.js";
import { badge, card, empty, facts, notice, path, stack } from "../parts.js";
import { paged } from "../table.js";

const ROWS = 10;

const create = () =>
  action("Create key", {
    fields: () => [
      text("Principal", "principal", { required: true }),
      text("Lasts", "ttl", { placeholder: "For ever, or 90d" }),
    ],
    async preview({ principal, ttl }) {
      const isUnknown = me.oversees && !(await get("/rules/outline")).principals.includes(principal);
      return [
        isUnknown && notice("warn", `The rules do not name ${principal}`, "Check the spelling."),
        say(`Whoever has this key acts as ${principal}, ${ttl ? `for ${ttl}` : "until it is revoked"}.`),
      ];
    },
    async act({ principal, ttl }) {
      const made = await post("/keys", { principal, ttl: ttl || null });
      const pair = facts({
        "Access key": h("code", null, made.access_key),
        "Secret key": h("code", null, made.secret_key),
      });
      return h("div", { class: "steps" }, notice("info", "The secret is shown only now"), pair);
    },
  });

const revoke = (what, consequence, route) =>
  may("admin")
    ? action("Revoke", { title: `Revoke this ${what}?`, preview: () => say(consequence), act: () => remove(route) })
    : null;

const hasEnded = (time) => time && Date.parse(time) <= Date.now();

function state(key) {
  if (key.revoked) return badge("Revoked");
  return hasEnded(key.expires)
    ? badge("Expired")
    : stack(badge("In force", "good"), key.expires && ["Ends ", when(key.expires)]);
}

export function keys() {
  const end = (key) =>
    key.revoked
      ? null
      : revoke("key", `${key.principal}'s jobs with this key fail from now on.`, `/keys/${key.access_key}`);
  const list = paged(
    () => items("/keys"),
    [
      ["Key", (key) => stack(h("strong", null, key.principal), h("code", null, key.access_key))],
      ["Issued", (key) => stack(key.issuer, when(key.created)), "tight"],
      ["Last used", (key) => when(key.last_used), "tight"],
      ["State", state, "tight"],
      ["Action", end, "tight"],
    ],
    empty("No keys that you may see", "Give each job a key of its own."),
    ROWS,
  );
  return card("Keys", list, may("admin") && create());
}

export function grants() {
  const chips = (it) =>
    it.allow.map((name) => (it.in_force.includes(name) ? badge(name, "info") : badge(`${name} (lapsed)`)));
  const end = (it) =>
    revoke(
      "grant",
      `${it.to.join(", ")} will lose what it gives. Whoever is then named by no grant or rule loses their keys too.`,
      `/grants/${it.id}`,
    );
  const list = paged(
    () => items("/grants"),
    [
      ["To", (it) => it.to.join(", ")],
      ["Actions", (it) => h("div", { class: "chips" }, chips(it))],
      ["On", (it) => it.on.map((pattern) => stack(path(pattern)))],
      ["Given by", (it) => stack(it.issuer, it.until && ["Ends ", when(it.until)]), "tight"],
      ["Action", end, "tight"],
    ],
    empty("No delegated grants that you may see", "The admin of a prefix adds them with lakegate grant."),
    ROWS,
  );
  return card("Delegated grants", list);
}
