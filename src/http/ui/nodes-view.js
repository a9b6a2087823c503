// The view of nodes: filters, totals, the map and the tables.

import { navigate, parameter, parameters } from "./address.js";
import { explain, get, originOf } from "./api.js";
import { toast } from "./dialog.js";
import { button, find, findAs, quiet, render, setOptions } from "./dom.js";
import { bindForm, chip, chosenStates, unknownWarning } from "./filters.js";
import { number } from "./format.js";
import { copy } from "./hostlist.js";
import { MAP_PARAMETERS, loadMap, startMapPanel } from "./map-panel.js";
import { nodesIn, openAction } from "./node-actions.js";
import { GROUP_FIELDS, showGroups, showOutages, showPartitions } from "./node-tables.js";
import { IN_SERVICE, OUT_OF_SERVICE, STATES, badge } from "./states.js";
import { FIRST_ROWS, MORE_ROWS } from "./table.js";
import { totalCards } from "./totals.js";

/** @import { Context, Group, Groups, Loader, Partitions, Query, State } from "./types.js" */

const FILTERS = ["nodes", "state", "partition", "feature"];

export const NODE_PARAMETERS = {
  ...Object.fromEntries(FILTERS.map((name) => [name, null])),
  ...MAP_PARAMETERS,
};

const partitionSelect = findAs("#node-filters select", HTMLSelectElement);

let groupLimit = FIRST_ROWS;
/** What the view was last drawn from. */
let drawnFrom = "";
/** @type {string[]} */
let partitionNames = [];
/** @type {Record<State, number> | null} */
let stateCounts = null;

export function startNodesView() {
  bindForm(findAs("#node-filters", HTMLFormElement), FILTERS);
  partitionSelect.addEventListener("change", () => navigate({}));
  startMapPanel();

  addEventListener("popstate", showFilters);
  showFilters();
}

/** @type {Loader} */
export async function loadNodesView(context) {
  const filters = parameters(FILTERS);
  const source = sourceOf(context, filters);
  if (source === drawnFrom && !changesWithoutRevision(filters)) return () => {};

  // The chips count the nodes that the other filters leave, whichever states are chosen.
  const anyState = parameters(FILTERS.filter((name) => name !== "state"));
  const groupQuery = { ...filters, fields: GROUP_FIELDS.join(","), limit: String(groupLimit) };

  /** @type {[Partitions, Partitions, Partitions, Groups, Group[], () => void]} */
  const [all, counted, shown, groups, outages, drawMap] = await Promise.all([
    get("partitions"),
    get("partitions", anyState),
    get("partitions", filters),
    get("groups", groupQuery),
    loadOutages(filters),
    loadMap(filters),
  ]);

  return () => {
    drawnFrom = source;
    partitionNames = all.partitions.map(({ name }) => name);
    stateCounts = counted.cluster.states;

    showFilters();
    showSelectionButtons(context);
    render(find("#unknown"), unknownWarning(shown)?.textContent, () => [unknownWarning(shown)]);
    render(find("#totals"), shown.cluster, () => totalCards(shown.cluster));
    drawMap();
    showPartitions(shown.partitions);
    showOutages(outages, filters, context.mayOperate);
    showGroups(groups, filters, context.mayOperate, loadMoreGroups);
  };
}

/** Takes the counts and buttons out of the filters, for when the view has no data to show. */
export function forgetNodes() {
  drawnFrom = "";
  stateCounts = null;
  showFilters();
  render(find("#selection"), null, () => []);
}

/**
 * All that the view depends on. A revision's number alone does not say which nodes it has.
 * @param {Context} context
 * @param {Query} filters
 */
function sourceOf({ status, mayOperate }, filters) {
  const settings = parameters(["cluster", ...Object.keys(MAP_PARAMETERS)]);
  const { theme } = document.documentElement.dataset;
  return JSON.stringify([
    originOf(status),
    status.revision,
    status.stamp,
    filters,
    settings,
    groupLimit,
    mayOperate,
    theme,
  ]);
}

/**
 * Loads, and where a job runs, are not stored, so no revision tells of their changes.
 * @param {Query} filters
 */
function changesWithoutRevision(filters) {
  return parameter("colour") === "load" || (filters.nodes ?? "").includes("@job:");
}

/** @param {Query} filters */
async function loadOutages(filters) {
  const chosen = chosenStates(OUT_OF_SERVICE);
  const state = OUT_OF_SERVICE.filter((name) => chosen.includes(name)).join(",");
  if (state === "") return [];

  /** @type {Groups} */
  const listing = await get("groups", { ...filters, state, fields: "state,reason" });
  return listing.groups;
}

function loadMoreGroups() {
  groupLimit += MORE_ROWS;
  navigate({});
}

function showFilters() {
  const partition = parameter("partition");
  const names = [...new Set(["", ...partitionNames, partition])];
  setOptions(
    partitionSelect,
    names.map((name) => [name, name || "All"]),
    partition,
  );

  // Every state has a chip at all times, so that none moves from under the pointer.
  render(find("#states"), [stateCounts, chosenStates()], () =>
    STATES.map((state) => {
      const label = badge(state);
      if (stateCounts) label.append(quiet(number(stateCounts[state])));
      return chip("state", state, label);
    }),
  );
}

/** @param {Context} context */
function showSelectionButtons({ status, mayOperate }) {
  /** The whole cluster is never ticked by default. @param {Group[]} offered */
  const tickedForDrain = (offered) =>
    nodesIn(offered) < status.nodes
      ? offered.filter(({ state }) => IN_SERVICE.includes(state))
      : [];

  const drain = () => {
    const query = applyFilters();
    const isNarrowed = Object.keys(query).some((name) => name !== "state");
    openAction("drain", { query, ticked: isNarrowed ? tickedForDrain : () => [] });
  };
  const resume = () => openAction("resume", { query: applyFilters(), ticked: () => [] });

  render(find("#selection"), [mayOperate, status.nodes], () => [
    button("copy", "Copy hostlist", copySelection),
    mayOperate ? button("drain", "Drain…", drain) : null,
    mayOperate ? button("resume", "Resume…", resume) : null,
  ]);
}

async function copySelection() {
  try {
    /** @type {Groups} */
    const { groups } = await get("groups", { ...applyFilters(), fields: "nodes" });
    if (groups[0]) {
      copy(groups[0].nodes);
    } else {
      toast("No node matches, so nothing was copied");
    }
  } catch (error) {
    toast(`Nothing was copied: ${explain(error)}`);
  }
}

/** Puts what is typed into effect, and gives the filters that result. */
function applyFilters() {
  navigate({});
  return parameters(FILTERS);
}
