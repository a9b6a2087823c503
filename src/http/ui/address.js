// What the page shows is in its URL, so that a view can be bookmarked and shared.

/** @import { Query } from "./types.js" */

/** The parameters that every view takes. */
const COMMON = ["view", "cluster", "node", "job"];

/** @param {string} name */
export function parameter(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/**
 * The values of a parameter that lists states, in lower case.
 * @param {string} name
 */
export function listParameter(name) {
  const words = parameter(name).toLowerCase().split(",");
  return words.map((word) => word.trim()).filter(Boolean);
}

/**
 * Those of the named parameters that are set.
 * @param {string[]} names
 * @returns {Query}
 */
export function parameters(names) {
  const given = names.filter(parameter);
  return Object.fromEntries(given.map((name) => [name, parameter(name)]));
}

/**
 * Sentences about the parts of the URL that have no effect.
 * @param {Record<string, string[] | null>} known Each parameter, with its values if they are fixed.
 */
export function ignoredParameters(known) {
  const notes = [];
  const seen = new Set();

  for (const [name, value] of new URLSearchParams(location.search)) {
    const choices = Object.hasOwn(known, name) ? known[name] : undefined;

    if (choices === undefined && !COMMON.includes(name)) {
      notes.push(`This view has no parameter "${name}", so it is ignored.`);
    } else if (seen.has(name)) {
      notes.push(`"${name}" is given more than once, and only the first counts.`);
    } else if (value === "") {
      notes.push(`"${name}" is empty, so it is ignored.`);
    } else if (choices && !choices.includes(value)) {
      notes.push(`"${name}=${value}" is ignored; the choices are ${choices.join(", ")}.`);
    }
    seen.add(name);
  }
  return notes;
}

/**
 * Changes some parameters. An empty value removes one. What is typed in the filters goes along.
 * @param {Query} changes
 */
export function navigate(changes) {
  const search = new URLSearchParams(location.search);

  for (const [name, value] of Object.entries({ ...typedFilters(), ...changes })) {
    if (value) {
      search.set(name, value);
    } else {
      search.delete(name);
    }
  }
  go(search);
}

/**
 * Opens a view with no parameters but these, on the same cluster unless another is given.
 * @param {string} view
 * @param {Query} query
 */
export function openView(view, query = {}) {
  const all = { view: view === "nodes" ? "" : view, cluster: parameter("cluster"), ...query };
  go(new URLSearchParams(Object.entries(all).filter(([, value]) => value)));
}

/** @param {URLSearchParams} search */
function go(search) {
  const url = new URL(location.href);
  url.search = search.toString();

  if (url.href !== location.href) history.pushState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** @returns {Query} */
function typedFilters() {
  const form = document.querySelector(".view:not([hidden]) form");
  if (!(form instanceof HTMLFormElement)) return {};

  const typed = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  const changed = Object.fromEntries(
    typed.filter(([name = "", value]) => value !== parameter(name)),
  );

  // Another filter gives another list, which starts at its first page.
  return Object.keys(changed).length > 0 ? { ...changed, page: "" } : {};
}
