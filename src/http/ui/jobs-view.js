// The view of jobs. The gateway searches, sorts and pages, so the page holds only one page of them.

import { listParameter, navigate, parameter, parameters } from "./address.js";
import { get } from "./api.js";
import { button, find, findAs, link, quiet, render, setText } from "./dom.js";
import { bindForm, chip, chosenStates, unknownWarning } from "./filters.js";
import { count, number } from "./format.js";
import {
  JOB_COLUMNS,
  JOB_LOOKS,
  OUTCOME_LOOKS,
  PLACE_COLUMN,
  USED_COLUMNS,
  withRoundedTimes,
} from "./job-table.js";
import { badge } from "./states.js";
import { showTable } from "./table.js";

/** @import { Column } from "./table.js" */
/** @import { Job, Jobs, Loader } from "./types.js" */

const FILTERS = [
  "search",
  "user",
  "account",
  "partition",
  "qos",
  "nodes",
  "state",
  "outcome",
  "reason",
];
const ENDED_STATES = ["completed", "removed"];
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
export async function loadJobsView({ status, user }) {
  const page = Math.max(1, Math.floor(Number(parameter("page"))) || 1);
  const offset = (page - 1) * PAGE_SIZE;
  const sort = parameter("sort") || "-id";

  // Without a filter, the jobs that have ended would bury those that run. Release 0.2 has no records.
  const filters = parameters(FILTERS);
  const readsRecords = Object.keys(filters).length > 0 && status.started_at !== undefined;

  /** @type {Jobs} */
  const listing = await get("jobs", {
    ...filters,
    ...(readsRecords && { records: "true" }),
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

    const used = "user" in filters || "outcome" in filters ? USED_COLUMNS : [];

    showChips();
    showOwnJobsButton(user);
    setText(find("#job-scope"), scope(readsRecords, listing));
    render(find("#job-unknown"), unknownWarning(listing)?.textContent, () => [
      unknownWarning(listing),
    ]);
    showPages(page, listing);
    showTable(find("#jobs"), [...columns, ...used, PLACE_COLUMN], jobs, whenEmpty, {
      variant: [sort, used.length],
    });
  };
}

/**
 * @param {boolean} readsRecords
 * @param {Jobs} listing
 */
function scope(readsRecords, { more_records: hasMore }) {
  if (hasMore) return "Jobs that ended earlier may match too. Narrow the filter to find them.";
  return readsRecords ? "" : "A search or a filter also finds the jobs that ended earlier.";
}

function showChips() {
  const reason = parameter("reason");

  // The outcomes stand for the states of jobs that have ended, which only a URL can choose.
  const states = Object.entries(JOB_LOOKS).filter(
    ([state]) => !ENDED_STATES.includes(state) || chosenStates().includes(state),
  );

  render(find("#job-states"), [chosenStates(), listParameter("outcome"), reason], () => [
    ...states.map(([state, look]) =>
      chip("state", state, badge(look, state === "hold" ? "hold or blocked" : state), ["outcome"]),
    ),
    ...Object.entries(OUTCOME_LOOKS).map(([outcome, look]) =>
      chip("outcome", outcome, badge(...look), ["state", "reason"]),
    ),
    reason &&
      button("reason", `Reason: ${reason}`, () => navigate({ reason: "", page: "" }), {
        "aria-pressed": "true",
      }),
  ]);
}

/** @param {string | undefined} user */
function showOwnJobsButton(user) {
  const isChosen = parameter("user") === user;
  const toggle = () => navigate({ user: isChosen ? "" : (user ?? ""), page: "" });

  render(find("#own-jobs"), [user, isChosen], () =>
    user ? [button("own", "My jobs", toggle, { "aria-pressed": String(isChosen) })] : [],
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
