// Showing, copying and expanding hostlists.

import { openDialog, toast } from "./dialog.js";
import { button, el } from "./dom.js";
import { shorten } from "./format.js";

const SHOWN_CHARACTERS = 60;

/**
 * A hostlist that a click copies whole, however much of it is shown.
 * @param {string} nodes
 */
export function hostlist(nodes) {
  const label = shorten(nodes, SHOWN_CHARACTERS);
  const attributes = { class: "hostlist", title: "Copy this hostlist" };

  // Lines break after commas, so that no name is split.
  const parts = label.split(/(?<=,)/).flatMap((part) => [part, el("wbr")]);
  return button(`copy ${label}`, el("span", {}, ...parts), () => copy(nodes), attributes);
}

/** @param {string} nodes */
export function copy(nodes) {
  // The newer clipboard API is withheld from pages without TLS. This way works on all of them.
  /** @param {ClipboardEvent} event */
  const supply = (event) => {
    event.clipboardData?.setData("text/plain", nodes);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);

  if (isCopied) {
    toast("Copied");
    return;
  }

  // A browser refuses when the click was too long ago.
  const text = el("textarea", { readonly: "", rows: "8", "aria-label": "Hostlist" }, nodes);
  const close = button("close", "Close", () => dialog.close(), { class: "actions" });
  const dialog = openDialog("copy", "Copy this hostlist", [close], text);
  text.select();
}

/**
 * The names in a hostlist as the gateway writes it, such as `r[1-2]n[01-04,09],login`.
 * @param {string} nodes
 */
export function expand(nodes) {
  const patterns = nodes.match(/(?:\[[^\]]*\]|[^,[])+/g) ?? [];
  return patterns.flatMap(expandPattern);
}

/**
 * @param {string} pattern
 * @returns {string[]}
 */
function expandPattern(pattern) {
  const [, prefix, ranges, rest] = /^([^[]*)\[([^\]]*)\](.*)$/.exec(pattern) ?? [];
  if (ranges === undefined) return [pattern];

  const endings = expandPattern(rest ?? "");
  const numbers = ranges.split(",").flatMap(expandRange);
  return numbers.flatMap((digits) => endings.map((ending) => `${prefix}${digits}${ending}`));
}

/** @param {string} range */
function expandRange(range) {
  const [first = "", last = first] = range.split("-");
  const length = Number(last) - Number(first) + 1;
  return Array.from({ length }, (_, step) =>
    String(Number(first) + step).padStart(first.length, "0"),
  );
}
