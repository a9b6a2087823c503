// Keeps the page level with the gateway.
//
// Each update reads the status, loads what the view and the open dialog need, and then draws it all
// at once. The page polls and holds no event stream: a browser allows six connections to a server,
// so six tabs with streams would hang each other.

import { ignoredParameters, openView, parameter, parameters } from "./address.js";
import { Refusal, explain, get, getOwn, storedToken } from "./api.js";
import { loadClustersView, showClusterSwitch, startClusterSwitch } from "./clusters-view.js";
import { withdrawDialogs } from "./detail.js";
import { find, setText } from "./dom.js";
import { markCurrent, markEmpty, markFailed, markUpdating, watchFreshness } from "./freshness.js";
import { loadJobDialog } from "./job-dialog.js";
import { JOB_PARAMETERS, loadJobsView, startJobsView } from "./jobs-view.js";
import { loadNodeDialog } from "./node-dialog.js";
import { NODE_PARAMETERS, forgetNodes, loadNodesView, startNodesView } from "./nodes-view.js";
import { showCaller, signOut, startSession } from "./session.js";
import { startTheme } from "./theme.js";
import { USE_PARAMETERS, loadUseView, startUseView } from "./use-view.js";

/** @import { Cluster, Context, Loader, Status } from "./types.js" */

/** @typedef {{ name: string, load: Loader, parameters: Record<string, string[] | null> }} View */

/** @type {View} */
const NODES = { name: "nodes", load: loadNodesView, parameters: NODE_PARAMETERS };

/** @type {View[]} */
const VIEWS = [
  NODES,
  { name: "jobs", load: loadJobsView, parameters: JOB_PARAMETERS },
  { name: "use", load: loadUseView, parameters: USE_PARAMETERS },
  { name: "clusters", load: loadClustersView, parameters: {} },
];

/** The filter has an error, names a job that is unknown or has no nodes, or is too long. */
const BAD_FILTER_STATUSES = [400, 404, 409, 414, 431];

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 2000;

/** Counts updates. One that is overtaken by a later one draws nothing. */
let latestUpdate = 0;
let timer = 0;

/** The view and the cluster whose data is on screen. */
let shown = "";
/** The filters for which that data was read. */
let shownFilters = "";

function start() {
  startTheme(refresh);
  startSession();
  startClusterSwitch();
  startNodesView();
  startJobsView();
  startUseView();
  watchFreshness();

  for (const tab of find("#views").querySelectorAll("button")) {
    tab.addEventListener("click", () =>
      openView(tab.value, tab.value === "clusters" ? { cluster: "" } : {}),
    );
  }
  addEventListener("popstate", followAddress);
  addEventListener("written", refresh);
  document.addEventListener("visibilitychange", refresh);

  followAddress();
}

function followAddress() {
  const view = currentView();

  for (const { name } of VIEWS) {
    find(`#${name}-view`).hidden = name !== view.name;
    find(`#views [value=${name}]`).ariaCurrent = name === view.name ? "page" : null;
  }

  const known = { ...view.parameters, view: VIEWS.map(({ name }) => name) };
  setText(find("#ignored"), ignoredParameters(known).join(" "));

  // One cluster's data must never stand under another's name, even for a moment.
  if (shown !== subject()) hideData("");
  markOutdated();

  const job = storedToken() === null ? parameter("job") : "";
  setText(find("#awaited-job"), job && `Sign in to see job ${job}.`);

  markUpdating();
  refresh();
}

/** Updates now, and then again and again, with a longer pause after a slow update. */
async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;

  latestUpdate += 1;
  const thisUpdate = latestUpdate;
  const isLatest = () => thisUpdate === latestUpdate;
  const startedAt = performance.now();

  try {
    await update(isLatest);
  } catch (error) {
    if (isLatest()) showFailure(error);
  }

  if (isLatest()) {
    const pause = SHORTEST_PAUSE_MS + performance.now() - startedAt;
    timer = setTimeout(refresh, Math.min(pause, LONGEST_PAUSE_MS));
  }
}

/** @param {() => boolean} isLatest */
async function update(isLatest) {
  /** @type {[Status, { clusters: Cluster[] }]} */
  const [own, { clusters }] = await Promise.all([getOwn("status"), getOwn("clusters")]);
  if (!isLatest()) return;
  showCaller(own.caller);
  if (own.caller) setText(find("#awaited-job"), "");
  showClusterSwitch(clusters);
  find("#demo").hidden = !own.demo;

  const cluster = parameter("cluster");
  const isOwn = cluster === "";
  if (!isOwn && !clusters.some(({ name }) => name === cluster))
    throw new Error(`this gateway reads no cluster named ${cluster}`);

  const role = isOwn ? own.caller?.role : undefined;
  /** @type {Context} */
  const context = {
    status: isOwn ? own : await get("status"),
    clusters,
    signedIn: own.caller !== null,
    mayOperate: role === "operate" || role === "admin",
    user: role === "user" ? own.caller?.name : undefined,
  };
  if (!isLatest()) return;

  const [drawView, ...drawDialogs] = await Promise.all([
    loadView(context),
    loadNodeDialog(context),
    loadJobDialog(context),
  ]);
  if (!isLatest()) return;

  setText(find("#replica"), `${context.status.replica} · revision ${context.status.revision}`);
  drawDialogs.forEach((draw) => draw());
  drawView();
}

/**
 * A view that is refused shows why in place of its data, and dialogs go on being updated.
 * @type {Loader}
 */
async function loadView(context) {
  const view = currentView();
  if (view.name === "jobs" && !context.signedIn)
    return () => showNoData("Signed out", "Sign in to see jobs.", context.status);

  try {
    const draw = await view.load(context);
    return () => {
      revealData();
      draw();
      markCurrent(context.status);
    };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 403)
      return () => showNoData("No data", `You may not see this: ${error.message}.`, context.status);

    if (!BAD_FILTER_STATUSES.includes(error.status)) throw error;
    const why = `This filter cannot be applied: ${error.message}.`;
    return () => showNoData("No data", why, context.status);
  }
}

/** @param {unknown} error */
function showFailure(error) {
  const status = error instanceof Refusal ? error.status : null;

  if (status === 401 && storedToken() !== null) {
    signOut(
      "You were signed out, because the gateway no longer knows your token. It may have been revoked.",
    );
  } else if (status === 401) {
    showNoData("Signed out", "Sign in to see this cluster.");
    withdrawDialogs();
  } else {
    markFailed(explain(error));
    if (shown !== subject() || shownFilters !== filters())
      hideData(`Nothing to show: ${explain(error)}.`);
  }
}

/**
 * @param {string} word For the header.
 * @param {string} why
 * @param {Status} [status] Dialogs go on showing data, so they must still say if it is stale.
 */
function showNoData(word, why, status) {
  hideData(why);
  if (status?.stale) {
    markCurrent(status);
  } else {
    markEmpty(word);
  }
}

/** @param {string} why */
function hideData(why) {
  shown = "";
  for (const { name } of VIEWS) find(`#${name}-view .results`).hidden = true;

  forgetNodes();
  setText(find("#replica"), "");
  setText(find("#refusal"), why);
}

function revealData() {
  shown = subject();
  shownFilters = filters();
  markOutdated();
  find(`#${currentView().name}-view .results`).hidden = false;
  setText(find("#refusal"), "");
}

/** The style sheet hides what was read for other filters, unless the new answer comes at once. */
function markOutdated() {
  find(`#${currentView().name}-view`).classList.toggle("outdated", shownFilters !== filters());
}

function filters() {
  return JSON.stringify(parameters(Object.keys(currentView().parameters)));
}

function subject() {
  return `${currentView().name} of ${parameter("cluster")}`;
}

function currentView() {
  return VIEWS.find(({ name }) => name === parameter("view")) ?? NODES;
}

start();
