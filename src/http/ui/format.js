// Figures and times as text.

/** @import { Gres } from "./types.js" */

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en");
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
});

/** @param {number | null} value */
export function number(value) {
  return value === null ? UNKNOWN : WHOLE.format(value);
}

/**
 * @param {number} amount
 * @param {string} noun In the singular.
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} share 1 is all. */
export function percent(share) {
  return `${number(Math.round(100 * share))}%`;
}

/** @param {number | null} amount */
export function hours(amount) {
  if (amount === null) return UNKNOWN;
  return amount > 0 && amount < 100
    ? amount.toFixed(amount < 1 ? 2 : 1)
    : number(Math.round(amount));
}

/** @param {number | null} megabytes */
export function size(megabytes) {
  if (megabytes === null) return UNKNOWN;

  const power = Math.min(3, Math.floor(Math.log2(Math.max(megabytes, 1)) / 10));
  const value = megabytes / 1024 ** power;
  const rounded = value < 100 ? Math.round(value * 10) / 10 : Math.round(value);
  return `${number(rounded)}\u00a0${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {string | number | null} timestamp */
export function time(timestamp) {
  return timestamp === null ? "" : DATE_AND_TIME.format(new Date(timestamp));
}

/**
 * A length of time, in its two largest units.
 * @param {number | null} seconds
 */
export function duration(seconds) {
  if (seconds === null) return "";

  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes === 0) return `${seconds}s`;
  if (hours === 0) return `${minutes}m`;
  if (hours < 24) return `${hours}h ${minutes % 60}m`;
  return `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/**
 * A length of time, with nothing rounded off.
 * @param {number} seconds
 */
export function exactDuration(seconds) {
  const units = {
    d: Math.floor(seconds / 86_400),
    h: Math.floor(seconds / 3600) % 24,
    m: Math.floor(seconds / 60) % 60,
    s: seconds % 60,
  };
  const parts = Object.entries(units).filter(([, amount]) => amount > 0);
  return parts.map(([unit, amount]) => `${amount}${unit}`).join(" ") || "0s";
}

/** @param {Gres[]} list */
export function gres(list) {
  const parts = list.map((item) =>
    [item.name, item.type, item.count].filter((part) => part !== null),
  );
  return parts.map((words) => words.join(":")).join(", ");
}

/**
 * Cuts a long text, with a sign that it was cut.
 * @param {string} text
 * @param {number} length
 */
export function shorten(text, length) {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
