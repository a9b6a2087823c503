// What the page shows is in its URL, so that a view can be bookmarked and shared.

import { STATES } from "./api.js";
import { button, el, find, number, render } from "./dom.js";
import { badge } from "./map.js";

const NAMES = ["nodes", "state", "partition", "feature"];
const form = find("#filters", HTMLFormElement);

/** @param {string} name */
export function parameter(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/** The query for a listing. @returns {Record<string, string>} */
export function filters() {
  return Object.fromEntries(NAMES.map((name) => [name, parameter(name)]).filter(([, value]) => value));
}

/** @param {Record<string, string>} changes */
export function navigate(changes) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  if (url.href !== location.href) history.pushState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

export function fillForm() {
  for (const input of form.querySelectorAll("input")) input.value = parameter(input.name);
  find("#filters select", HTMLSelectElement).value = parameter("partition");
}

/** @param {string[]} partitions */
export function showPartitionChoices(partitions) {
  const chosen = parameter("partition");
  const names = [...new Set([...partitions, chosen])].filter(Boolean);
  const option = (/** @type {string} */ name) => el("option", { value: name }, name || "All");
  render("#filters select", names, () => ["", ...names].map(option));
  find("#filters select", HTMLSelectElement).value = chosen;
}

/** The legend of the map, which is also the filter by state. @param {Record<string, number>} counts */
export function showStates(counts) {
  const chosen = parameter("state").split(",").filter(Boolean);
  const chip = (/** @type {import("./api.js").State} */ state) => {
    const isOn = chosen.includes(state);
    const next = isOn ? chosen.filter((other) => other !== state) : [...chosen, state];
    const label = badge(state);
    label.append(el("span", { class: "quiet" }, number(counts[state] ?? 0)));
    return button(state, label, () => navigate({ state: next.join(",") }), { "aria-pressed": String(isOn) });
  };
  render("#states", [counts, chosen], () =>
    STATES.filter((state) => counts[state] || chosen.includes(state)).map(chip),
  );
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  navigate(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])));
});
find("#filters select", HTMLSelectElement).addEventListener("change", () => form.requestSubmit());
form.addEventListener("reset", (event) => {
  event.preventDefault();
  navigate(Object.fromEntries(NAMES.map((name) => [name, ""])));
});
