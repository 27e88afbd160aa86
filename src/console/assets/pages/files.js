// Browsing folders at any version, and one file's writer, hash and history.

import { downloadUrl, get, items, may, me } from "../api.js";
import { h, link, route, save } from "../dom.js";
import { number, size, stamp, when } from "../format.js";
import {
  badge,
  dialog,
  empty,
  facts,
  field,
  filter,
  form,
  heading,
  icon,
  input,
  later,
  muted,
  notice,
  padded,
  path,
} from "../parts.js";
import { paged } from "../table.js";

const PAGE_ROWS = 50;

export async function files({ prefix = "", at, file }) {
  const lead = "Every file, as it is now or as it was at any version.";
  if (!may("list")) {
    return [
      heading("Files", lead),
      h("div", { class: "card" }, empty("This key cannot list files", "That takes the list action on some prefix.")),
    ];
  }
  const tags = (await get("/tags")).items.map((tag) => h("option", { value: tag.name }, `v${tag.version}`));
  const moment = input("at", { value: at, list: "tags", placeholder: "now, or v42, a tag, a time" });
  const travel = filter("Show", "files", { prefix }, field("As of", moment), h("datalist", { id: "tags" }, tags));

  const name = (row) => path(row.key.slice(prefix.length) || "(folder marker)");
  const open = (row) =>
    h("button", { type: "button", class: "link", onclick: () => inspect(row.key, row.file) }, icon("file"), name(row));
  const ofFile = (cell) => (row) => (row.file ? cell(row.file) : "");
  const listing = paged(
    () => items("/files", { prefix, at }),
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
      at ? `This folder held nothing that you may list at ${at}.` : "This folder holds nothing that you may list.",
    ),
    PAGE_ROWS,
  );

  if (file) inspect(file);
  return [
    heading("Files", lead, travel),
    at && notice("info", `You are looking at the lake as of ${at}`, link("files", { prefix }, "Back to the present")),
    h("section", { class: "card", "aria-label": "Folder" }, h("header", null, crumbs(prefix, at)), listing),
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

/** Shows `listed`, a version of the file at `key`, or else the current one. */
function inspect(key, listed) {
  const details = later(async () => {
    const history = await get("/files/history", { key });
    const file = listed ?? history.current;
    async function* versions() {
      yield* items("/files/history", { key });
      if (history.current) yield history.current;
    }
    const download = async () => save(await downloadUrl(key, file.version), key.split("/").pop());
    const mayRead =
      file?.version > 0 && (await get("/rules/explain", { principal: me.principal, action: "read", key })).allowed;
    return [
      file
        ? padded(describe(key, file), mayRead && form("Download", download))
        : empty("No file here now", "It was deleted, or never written."),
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
