// The view of jobs. The gateway searches, sorts and pages, so the page holds only one page of them.

import { navigate, parameter, parameters } from "./address.js";
import { get } from "./api.js";
import { button, find, findAs, link, quiet, render } from "./dom.js";
import { bindForm, chosenStates, stateChip, unknownWarning } from "./filters.js";
import { count, number } from "./format.js";
import { JOB_COLUMNS, JOB_LOOKS, PLACE_COLUMN, withRoundedTimes } from "./job-table.js";
import { badge } from "./states.js";
import { showTable } from "./table.js";

/** @import { Column } from "./table.js" */
/** @import { Job, Jobs, Loader } from "./types.js" */

const FILTERS = ["search", "user", "account", "partition", "qos", "nodes", "state"];
const PAGE_SIZE = 50;

export const JOB_PARAMETERS = Object.fromEntries(
  [...FILTERS, "sort", "page"].map((name) => [name, null]),
);

export function startJobsView() {
  bindForm(findAs("#job-filters", HTMLFormElement), FILTERS);
  addEventListener("popstate", showChips);
  showChips();
}

/** @type {Loader} */
export async function loadJobsView() {
  const page = Math.max(1, Math.floor(Number(parameter("page"))) || 1);
  const offset = (page - 1) * PAGE_SIZE;
  const sort = parameter("sort") || "-id";

  /** @type {Jobs} */
  const listing = await get("jobs", {
    ...parameters(FILTERS),
    sort,
    offset: String(offset),
    limit: String(PAGE_SIZE),
  });

  return () => {
    const columns = Object.entries(JOB_COLUMNS).map(([name, column]) =>
      sortable(column, name, sort),
    );
    const jobs = listing.jobs.map(withRoundedTimes);
    const whenEmpty = listing.total > 0 ? "This page is past the last job." : "No job matches.";

    showChips();
    render(find("#job-unknown"), unknownWarning(listing)?.textContent, () => [
      unknownWarning(listing),
    ]);
    showPages(page, listing);
    showTable(find("#jobs"), [...columns, PLACE_COLUMN], jobs, whenEmpty, { variant: sort });
  };
}

function showChips() {
  render(find("#job-states"), chosenStates(), () =>
    Object.entries(JOB_LOOKS).map(([state, look]) => stateChip(state, badge(look, state))),
  );
}

/**
 * @param {number} page
 * @param {Jobs} listing
 */
function showPages(page, { total, jobs }) {
  const lastPage = Math.max(1, Math.ceil(total / PAGE_SIZE));
  const before = (page - 1) * PAGE_SIZE;
  const isPart = jobs.length > 0 && jobs.length < total;
  const range = isPart ? `${number(before + 1)}–${number(before + jobs.length)} of ` : "";

  /**
   * @param {string} label
   * @param {number} target
   */
  const turn = (label, target) => {
    const element = button(label, label, () =>
      navigate({ page: target === 1 ? "" : String(target) }),
    );
    element.disabled = target < 1 || target > lastPage;
    return element;
  };

  render(find("#job-pages"), [page, total, range], () => [
    quiet(range + count(total, "job")),
    turn("Previous", Math.min(page - 1, lastPage)),
    turn("Next", page + 1),
  ]);
}

/**
 * A click on the header sorts by the column, and another turns the order round.
 * @param {Column<Job>} column
 * @param {string} name
 * @param {string} sort The order now, such as `user` or `-cpus`.
 * @returns {Column<Job>}
 */
function sortable(column, name, sort) {
  const descending = `-${name}`;

  // Of figures, the largest are wanted first.
  const [first, second] = column.kind === "figure" ? [descending, name] : [name, descending];
  const resort = () => navigate({ sort: sort === first ? second : first, page: "" });

  /** @param {HTMLTableCellElement} header */
  const decorate = (header) => {
    header.replaceChildren(link(column.title, resort));
    if (sort === name) header.ariaSort = "ascending";
    if (sort === descending) header.ariaSort = "descending";
  };
  return { ...column, decorate };
}
