// Numbers, sizes and times as people read them. Times are in UTC, like those in keys and in the ledger.

import { h } from "./dom.js";

export const number = (value) => value.toLocaleString("en-US");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const value = bytes / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export const stamp = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;

const RELATIVE = new Intl.RelativeTimeFormat("en-US");
const UNITS = Object.entries({ year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60 });

/** "3 hours ago", with the exact time on hover. */
export function when(time) {
  if (!time) return null;
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  const soon = seconds > 5 ? "within a minute" : "just now";
  return h(
    "time",
    { datetime: time, title: stamp(time) },
    unit ? RELATIVE.format(Math.round(seconds / length), unit) : soon,
  );
}

/** `small_files` as "Small files". */
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const folderOf = (key) => key.slice(0, key.lastIndexOf("/") + 1);

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
