// The history of one node or job, newest first, with older pages on request.

import { explain, get, orRefusal, originOf } from "./api.js";
import { toast } from "./dialog.js";
import { el, link, render } from "./dom.js";
import { gres, shorten, time } from "./format.js";

/** @import { Change, Context, Entry, Gres, HistoryPage, Query } from "./types.js" */

const PAGE_SIZE = "30";

/** The gateway searches the history, so it is not asked at every update. */
const REREAD_AFTER_MS = 10_000;

/** These follow from the fields that are shown. */
const DERIVED_FIELDS = ["base_state", "reason_at"];

export class HistoryList {
  element = el("div", { class: "history stack" });

  /** What has been read, or why nothing was. @type {HistoryPage | string} */
  #known = "";
  #origin = "";
  #version = "";
  #readAt = 0;
  #query;

  /** @param {Query} query Names the node or the job. */
  constructor(query) {
    this.#query = { ...query, limit: PAGE_SIZE };
  }

  /**
   * Reads the newest entries, and keeps the older ones that were asked for.
   * @param {Context} context
   * @param {unknown} subject What the history is of. A change in it makes a new entry likely.
   */
  async update({ status, signedIn }, subject) {
    const version = JSON.stringify([originOf(status), signedIn, subject]);
    if (version === this.#version && Date.now() - this.#readAt < REREAD_AFTER_MS) return;

    /** @type {HistoryPage | string} */
    const newest = signedIn
      ? await orRefusal(get("history", this.#query))
      : "Sign in to see the history.";
    this.#known = originOf(status) === this.#origin ? joined(newest, this.#known) : newest;
    this.#origin = originOf(status);
    this.#version = version;
    this.#readAt = Date.now();
  }

  draw() {
    const known = this.#known;

    render(this.element, known, () => {
      if (typeof known === "string") return [el("p", { class: "quiet" }, known)];
      if (known.entries.length === 0 && known.next === null)
        return [el("p", { class: "quiet" }, "No entries.")];

      const older =
        known.next === null
          ? null
          : el(
              "p",
              {},
              link("Show older", () => this.#readOlder(known.next)),
            );
      return [el("ol", {}, ...known.entries.map(item)), older];
    });
  }

  /** @param {number | null} before */
  async #readOlder(before) {
    try {
      /** @type {HistoryPage} */
      const page = await get("history", { ...this.#query, before: String(before) });

      // A second click asks for the same page, which is added only once.
      if (typeof this.#known === "string" || this.#known.next !== before) return;
      this.#known = { entries: [...this.#known.entries, ...page.entries], next: page.next };
      this.draw();
    } catch (error) {
      toast(`The history cannot be read: ${explain(error)}`);
    }
  }
}

/**
 * The newest page, followed by what was read before it, provided that no gap lies between.
 * @param {HistoryPage | string} newest
 * @param {HistoryPage | string} known
 */
function joined(newest, known) {
  if (typeof newest === "string" || typeof known === "string") return newest;

  const { next } = newest;
  const newestKnown = known.entries[0]?.id ?? Infinity;
  if (next === null || next > newestKnown + 1) return newest;

  const older = known.entries.filter((entry) => entry.id < next);
  return { entries: [...newest.entries, ...older], next: known.next && Math.min(known.next, next) };
}

/** @param {Entry} entry */
function item({ at, actor, action, job, nodes, reason, error, changes }) {
  const place = job && nodes && `on ${shorten(nodes, 200)}`;
  const effect = error ? `failed: ${error}` : changes.map(describeChange).join("; ");

  return el(
    "li",
    {},
    el("strong", {}, job ? `${action} ${job}` : action),
    reason && ` ${reason}`,
    el("p", { class: "quiet" }, [time(at), actor, place, effect].filter(Boolean).join(" · ")),
  );
}

/** @param {Change} change */
function describeChange({ kind, fields }) {
  if (kind !== "changed") {
    const reason = fields.reason?.to ?? fields.reason?.from;
    return reason ? `${kind}, with the reason ${reason}` : kind;
  }

  const shown = Object.entries(fields).filter(([name]) => !DERIVED_FIELDS.includes(name));
  return shown.map(([name, { from, to }]) => `${name}: ${print(from)} → ${print(to)}`).join("; ");
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function print(value) {
  if (value === null) return "none";
  if (Array.isArray(value)) return value.map(print).join(", ") || "none";
  return typeof value === "object" ? gres([/** @type {Gres} */ (value)]) : String(value);
}
