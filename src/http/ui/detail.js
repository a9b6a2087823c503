// The frame of a dialog that shows one node or one job, and is open while the URL names it.

import { navigate, parameter } from "./address.js";
import { storedToken } from "./api.js";
import { openDialog } from "./dialog.js";
import { button, el } from "./dom.js";
import { HistoryList } from "./history.js";

/** @import { Query } from "./types.js" */

/**
 * @typedef {object} Detail
 * @property {string} name The node's name, or the job's id.
 * @property {HTMLElement} actions
 * @property {HTMLElement} facts
 * @property {HTMLElement} related A node's jobs, or a job's attempts.
 * @property {HistoryList} history
 */

const UNTIL_SIGNED_IN = "until signed in";

/** Closes the dialogs that show data. The URL keeps its node or job, which opens after signing in. */
export function withdrawDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) {
    if (!dialog.matches(".sign-in")) dialog.close(UNTIL_SIGNED_IN);
  }
}

/**
 * Gives the function that returns the open dialog's parts, or null while it is closed.
 * @param {"node" | "job"} kind The parameter that opens it.
 * @param {(name: string) => { title: string, history: Query }} describe
 */
export function followParameter(kind, describe) {
  /** @type {{ key: string, dialog: HTMLDialogElement, detail: Detail } | null} */
  let open = null;

  const follow = () => {
    // A dialog would stand in the way of signing in, and closing it would take the job out of the URL.
    const name = kind === "job" && storedToken() === null ? "" : parameter(kind);
    const key = JSON.stringify([parameter("cluster"), name]);
    if (open?.key === key) return;

    const previous = open;
    open = null;
    previous?.dialog.close();
    if (name === "") return;

    const { dialog, detail } = openDetail(kind, name, describe(name));
    open = { key, dialog, detail };
    dialog.addEventListener("close", () => {
      if (open?.dialog !== dialog) return;

      open = null;
      if (dialog.returnValue !== UNTIL_SIGNED_IN) navigate({ [kind]: "" });
    });
  };

  addEventListener("popstate", follow);
  return () => {
    follow();
    return open?.detail ?? null;
  };
}

/**
 * @param {string} kind
 * @param {string} name
 * @param {{ title: string, history: Query }} description
 */
function openDetail(kind, name, { title, history }) {
  const detail = {
    name,
    actions: el("span", { class: "actions" }),
    facts: el("div", { class: "facts stack" }, el("p", { class: "quiet" }, "Loading…")),
    related: el("div", { class: "related table" }),
    history: new HistoryList(history),
  };

  const close = button("close", "Close", () => dialog.close(), { autofocus: "" });
  const controls = el("span", { class: "actions" }, detail.actions, close);
  const related = [
    el("h3", {}, kind === "node" ? "Jobs" : "Attempts that have ended"),
    detail.related,
  ];
  const content = [detail.facts, ...related, el("h3", {}, "History"), detail.history.element];

  const dialog = openDialog(kind, title, [controls], ...content);
  return { dialog, detail };
}
