// Browsing folders at any version, and one file's writer, hash and history.

import { restore, tag } from "../actions.js";
import { downloadUrl, get, items, may, mayAt, me } from "../api.js";
import { h, link, route, save } from "../dom.js";
import { number, size, stamp, when } from "../format.js";
import {
  badge,
  dialog,
  empty,
  facts,
  field,
  filter,
  fileLink,
  form,
  heading,
  icon,
  input,
  later,
  muted,
  notice,
  padded,
  path,
  tabs,
  withheld,
} from "../parts.js";
import { paged } from "../table.js";
import { saveProof } from "./verdict.js";

const PAGE_ROWS = 50;

/** What the API takes for what was typed. A date stands for the end of that day. */
function referenceOf(typed = "") {
  const text = typed.trim();
  if (/^(now)?$/i.test(text)) return undefined;
  if (!/^\d{4}-\d\d-\d\d$/.test(text)) return text;
  return text === new Date().toISOString().slice(0, 10) ? undefined : `${text}T23:59:59.999Z`;
}

async function* named(list, part = "", prefix) {
  for await (const row of list) if (row.key.slice(prefix.length).toLowerCase().includes(part.toLowerCase())) yield row;
}

const deletions = (prefix, part) =>
  paged(
    () => named(items("/log", { prefix, action: "delete", newest_first: true }), part, prefix),
    [
      ["Name", (line) => fileLink(line.key)],
      ["Deleted by", (line) => line.principal, "tight"],
      ["Deleted", (line) => when(line.time), "tight"],
      ["Before", (line) => link("files", { prefix, at: `v${line.version - 1}` }, `v${line.version - 1}`), "number"],
    ],
    empty("No deletions that you may see", "Files deleted anywhere below this folder are listed here."),
    PAGE_ROWS,
  );

export async function files({ prefix = "", at: typed, file, part, view = "present" }) {
  const lead = "Every file, as it is now or as it was at any version.";
  if (!may("list")) {
    return [heading("Files", lead), h("div", { class: "card" }, withheld("files", "the list action on some prefix"))];
  }
  // Deletions are listed up to the present, whatever version is browsed.
  const [browsed, showsDeleted] = [referenceOf(typed), view === "deleted"];
  const at = showsDeleted ? undefined : browsed;
  const tags = (await get("/tags")).items.map((it) => h("option", { value: it.name }, `v${it.version}`));
  const travel = filter(
    "Show",
    "files",
    { prefix, view },
    field("Name has", input("part", { value: part })),
    !showsDeleted &&
      field(
        "As of",
        input("at", { value: typed, class: "reference", list: "tags", placeholder: "now, a date, a tag or v42" }),
      ),
    h("datalist", { id: "tags" }, tags),
  );
  const [mayWrite, mayTag] = [may("write") && may("delete"), may("maintain")];

  const name = (row) => path(row.key.slice(prefix.length) || "(folder marker)");
  const open = (row) =>
    h(
      "button",
      { type: "button", class: "link", onclick: () => inspect(row.key, at, row.file) },
      icon("file"),
      name(row),
    );
  const ofFile = (cell) => (row) => (row.file ? cell(row.file) : "");
  const listing = () =>
    paged(
      () => named(items("/files", { prefix, at }), part, prefix),
      [
        [
          "Name",
          (row) => (row.file ? open(row) : link("files", { prefix: row.key, at }, icon("files"), name(row))),
          "name",
        ],
        ["Size", ofFile((it) => size(it.size)), "number"],
        ["Written by", ofFile((it) => it.principal), "tight"],
        ["Written", ofFile((it) => when(it.time)), "tight"],
        ["Version", ofFile((it) => `v${it.version}`), "number"],
        ["SHA-256", ofFile((it) => it.sha256 && h("code", null, it.sha256.slice(0, 12))), "tight"],
      ],
      empty(
        "Nothing here",
        part
          ? `No name that you may list has "${part}".`
          : at
            ? `This folder held nothing that you may list at ${at}.`
            : "This folder holds nothing that you may list.",
      ),
      PAGE_ROWS,
    );

  const names = { present: browsed ? "Then" : "Present", deleted: "Deleted" };
  const views = tabs("files", { prefix, at: typed, part }, "view", names, view);
  const tools = [views, at && prefix && mayWrite ? restore(prefix, at) : null, mayTag && tag(prefix, at)];
  if (file) inspect(file, at);
  return [
    heading("Files", lead, travel),
    Boolean(at) &&
      notice("info", `You are looking at the lake as of ${at}`, link("files", { prefix }, "Back to the present")),
    h(
      "section",
      { class: "card", "aria-label": "Folder" },
      h("header", null, crumbs(prefix, at), tools),
      showsDeleted ? deletions(prefix, part) : listing(),
    ),
  ];
}

function crumbs(prefix, at) {
  const folders = prefix.match(/[^/]*\/|[^/]+/g) ?? [];
  const step = (folder, index) => [
    muted("/"),
    link("files", { prefix: folders.slice(0, index + 1).join(""), at }, folder.replace(/\/$/, "") || "(empty)"),
  ];
  return h("nav", { class: "crumbs", "aria-label": "Folders" }, link("files", { at }, me.bucket), folders.map(step));
}

/** Shows the file that `key` had at `at`, or has now. */
function inspect(key, at, listed) {
  const details = later(async () => {
    const history = await get("/files/history", { key });
    const then = async () => (await get("/files", { prefix: key, at })).items.find((row) => row.key === key)?.file;
    const file = listed ?? (at ? await then() : history.current);
    async function* versions() {
      yield* items("/files/history", { key });
      if (history.current) yield history.current;
    }
    const download = async () => save(await downloadUrl(key, file.version), key.split("/").pop());
    const mayRead = file?.version > 0 && (await mayAt("read", key));
    const isCurrent = file?.sha256 && file.version === history.current?.version;
    const mayProve = Boolean(isCurrent) && ((await mayAt("audit", key)) || (await mayAt("admin", key)));
    const tools = [
      mayRead && form("Download", download),
      mayProve && form("Download proof", () => saveProof(key)),
      h(
        "a",
        { class: "button", href: route("files", { prefix: key.replace(/[^/]*$/, ""), file: key, at }) },
        "Link to this file",
      ),
    ];
    return [
      file
        ? padded(describe(key, file), h("div", { class: "chips" }, tools))
        : empty(at ? "No file here then" : "No file here now", "It was deleted, or not yet written."),
      h("h3", null, "History, oldest first"),
      paged(
        versions,
        [
          [
            "Version",
            (it) =>
              h(
                "a",
                { href: route("files", { prefix: key.replace(/[^/]*$/, ""), at: `v${it.version}` }) },
                `v${it.version}`,
              ),
            "tight",
          ],
          ["Written", (it) => when(it.time), "tight"],
          ["By", (it) => it.principal],
          ["Size", (it) => size(it.size), "number"],
          ["State", state, "tight"],
        ],
        empty("No history", "Nothing was ever committed at this key."),
      ),
    ];
  });
  dialog(path(key.match(/[^/]*\/?$/)[0]), "drawer", details);
}

const state = (it) =>
  it.until
    ? badge(`Until v${it.until}${it.gone ? `, ${it.gone}` : ""}`, it.gone ? "warn" : "")
    : badge("Current", "good");

const describe = (key, file) =>
  facts({
    Address: h("code", null, path(`s3://${me.bucket}/${key}`)),
    Size: `${size(file.size)} (${number(file.size)} bytes)`,
    "Written by": file.origin === "gateway" ? file.principal : `${file.principal} (${file.origin})`,
    Written: `${stamp(file.time)}, in v${file.version}`,
    "SHA-256": file.sha256 ? h("code", null, file.sha256) : "Not hashed yet",
    ETag: h("code", null, file.etag),
  });
