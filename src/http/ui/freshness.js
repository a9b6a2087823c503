// Says whether what is on screen is current: in the header, and at the top of every dialog.

import { find, setText } from "./dom.js";

/** The page stops saying "Live" when no update has succeeded for this long. */
const STALE_AFTER_MS = 4000;

/** @typedef {{ word: string, warning: string }} Verdict */

/** @type {Verdict} */
let verdict = { word: "Connecting", warning: "" };

/** When the gateway last confirmed what is shown, or else when the page was opened. */
let confirmedAt = Date.now();
let hasFailed = false;

/**
 * The whole page was brought level with the gateway.
 * @param {{ stale: string | null, age_seconds: number }} status
 */
export function markCurrent({ stale, age_seconds: age }) {
  confirmedAt = Date.now();
  hasFailed = false;
  if (stale) {
    show({ word: "Stale", warning: `This data is ${age} s old: ${stale}.` });
  } else {
    show({ word: "Live", warning: "" });
  }
}

/** The URL has changed, and the page still shows what the last one asked for. */
export function markUpdating() {
  if (verdict.warning === "") show({ word: "Updating", warning: "" });
}

/**
 * The gateway answers, but the page shows no data.
 * @param {string} word
 */
export function markEmpty(word) {
  confirmedAt = Date.now();
  hasFailed = false;
  show({ word, warning: "" });
}

/** @param {string} cause */
export function markFailed(cause) {
  hasFailed = true;

  const since = new Date(confirmedAt).toLocaleTimeString();
  show({ word: "Stale", warning: `Not updated since ${since}: ${cause}.` });
}

export function currentWarning() {
  return verdict.warning;
}

/** Notices a gateway that hangs, without waiting for a request to time out. */
export function watchFreshness() {
  const check = () => {
    const isOverdue = Date.now() - confirmedAt > STALE_AFTER_MS;
    if (isOverdue && !hasFailed) markFailed("waiting for the gateway");
  };

  setInterval(check, 250);
  document.addEventListener("visibilitychange", check);
}

/** @param {Verdict} next */
function show(next) {
  verdict = next;

  const pill = find("#live");
  setText(pill, next.word);
  pill.classList.toggle("current", next.word === "Live");

  for (const banner of document.querySelectorAll("[data-freshness]")) {
    if (banner instanceof HTMLElement) setText(banner, next.warning);
  }
}
