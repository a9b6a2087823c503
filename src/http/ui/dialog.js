// Dialogs and toasts. Each dialog is a new element, so a late reply can
// reach no dialog but its own.

import { parameter } from "./address.js";
import { explain, leavesDoubt } from "./api.js";
import { button, el, find, link, setText } from "./dom.js";
import { currentWarning } from "./freshness.js";

/** @import { Child } from "./dom.js" */

const TOAST_MS = 5000;

/**
 * @param {string} kind The dialog's class.
 * @param {string} title
 * @param {Child[]} controls What stands beside the title.
 * @param {Child[]} content
 */
export function openDialog(kind, title, controls, ...content) {
  const warning = el("p", { class: "warning", role: "alert", "data-freshness": "" });
  setText(warning, currentWarning());

  const heading = el("div", { class: "heading" }, el("h2", {}, title), ...controls);
  const dialog = el(
    "dialog",
    { class: kind, "aria-label": title },
    el(
      "div",
      { class: "dialog-head" },
      el("p", { class: "cluster quiet" }, clusterName()),
      heading,
      warning,
    ),
    el("div", { class: "dialog-body" }, ...content),
  );

  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** The gateway's own cluster has no name, so it goes by the gateway's address. */
function clusterName() {
  const other = parameter("cluster");
  return other ? `Cluster ${other}` : `The cluster at ${location.host}`;
}

/**
 * @typedef {object} Request A dialog that sends one request.
 * @property {string} kind The dialog's class.
 * @property {string} title
 * @property {Child[]} fields
 * @property {HTMLButtonElement} submit
 * @property {string} [leaveLabel] For the button that leaves without sending.
 * @property {() => Promise<string>} send Gives the sentence that reports success.
 */

/** @param {string} label */
export function submitButton(label) {
  return el("button", { type: "submit", class: "primary" }, label);
}

/**
 * Opens a dialog that closes when its request succeeds, and shows the cause when it fails.
 * It also closes when the view changes, since what it would act on is then no longer in sight.
 * @param {Request} request
 */
export function openRequest({ kind, title, fields, submit, leaveLabel = "Cancel", send }) {
  const inputs = el("fieldset", { class: "stack" }, ...fields);
  const progress = el("p", { class: "progress quiet", role: "status" });
  const failure = el("p", { class: "error", role: "alert" });
  const leave = button("leave", leaveLabel, () => dialog.close());
  const buttons = el("div", { class: "actions" }, leave, submit);
  const form = el("form", { class: "stack" }, inputs, progress, failure, buttons);
  const dialog = openDialog(kind, title, [], form);

  const address = location.search;
  const closeElsewhere = () => location.search === address || dialog.close();
  addEventListener("popstate", closeElsewhere);
  dialog.addEventListener("close", () => removeEventListener("popstate", closeElsewhere));

  /** @param {boolean} isSending */
  const showSending = (isSending) => {
    inputs.disabled = isSending;
    submit.disabled = isSending;
    leave.textContent = isSending ? "Close" : leaveLabel;
    progress.textContent = isSending
      ? "Sent, and waiting for the answer. Closing does not stop it."
      : "";
  };

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (submit.disabled) return;

    failure.textContent = "";
    showSending(true);
    try {
      toast(await send());
      dialog.close();
    } catch (error) {
      const text = leavesDoubt(error)
        ? `${title} was not confirmed: ${explain(error)}. It may have taken effect, so look before you try again.`
        : `${title} failed: ${explain(error)}.`;

      showSending(false);
      failure.textContent = text;
      if (!dialog.open) lastingToast(text);
    }
    dispatchEvent(new Event("written"));
  });

  // The second press of a double click lands on whatever the first one opened.
  form.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target instanceof HTMLButtonElement) event.preventDefault();
  });
  return dialog;
}

/** @param {string} text */
export function toast(text) {
  const line = addToast(text);
  setTimeout(() => line.remove(), TOAST_MS);
}

/**
 * A toast that stays until it is dismissed.
 * @param {string} text
 */
function lastingToast(text) {
  const line = addToast(text);
  line.append(link("Dismiss", () => line.remove()));
}

/** @param {string} text */
function addToast(text) {
  const line = el("p", {}, text);
  const toasts = find("#toasts");
  toasts.append(line);

  // Showing it anew puts it above the dialogs that were opened since.
  toasts.hidePopover();
  toasts.showPopover();
  return line;
}
