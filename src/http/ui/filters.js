// The form and the chips above a list, and the warning about names that a filter got wrong.

import { listParameter, navigate, parameter } from "./address.js";
import { button, el } from "./dom.js";
import { shorten } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Unknown } from "./types.js" */

/**
 * Keeps a form and the URL level with each other.
 * @param {HTMLFormElement} form
 * @param {string[]} filters The parameters that Clear removes.
 */
export function bindForm(form, filters) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    navigate({});
  });

  form.addEventListener("reset", (event) => {
    event.preventDefault();
    navigate(Object.fromEntries([...filters, "page"].map((name) => [name, ""])));
  });

  const fill = () => {
    for (const input of form.querySelectorAll("input")) input.value = parameter(input.name);
  };
  addEventListener("popstate", fill);
  fill();
}

/**
 * A button that adds a value to a filter, or takes it out.
 * @param {string} filter
 * @param {string} value
 * @param {Child} label
 * @param {string[]} rivals The filters that would leave nothing together with this one.
 */
export function chip(filter, value, label, rivals = []) {
  // The URL is read at the click, since another chip may have changed it since this was drawn.
  const toggle = () => {
    const chosen = listParameter(filter);
    const next = chosen.includes(value)
      ? chosen.filter((other) => other !== value)
      : [...chosen, value];

    const cleared = Object.fromEntries([...rivals, "page"].map((name) => [name, ""]));
    navigate({ ...cleared, [filter]: next.join(",") });
  };

  const isChosen = listParameter(filter).includes(value);
  return button(value, label, toggle, { "aria-pressed": String(isChosen) });
}

/** @param {string[]} defaults The states that count while the URL names none. */
export function chosenStates(defaults = []) {
  const chosen = listParameter("state");
  return chosen.length > 0 ? chosen : defaults;
}

/** @param {Unknown} reply */
export function unknownWarning({
  unknown,
  unknown_partitions: partitions,
  unknown_features: features,
}) {
  const sentences = [
    unknown && `These nodes are not in the inventory: ${shorten(unknown, 200)}.`,
    partitions?.length && `No node is in the partition ${partitions.join(" or ")}.`,
    features?.length && `No node has the feature ${features.join(" or ")}.`,
  ];

  const text = sentences.filter(Boolean).join(" ");
  return text ? el("p", { class: "warning" }, text) : null;
}
