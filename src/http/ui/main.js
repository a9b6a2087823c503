// Keeps the page level with the server, and says when it is not.

import { operate, signIn } from "./actions.js";
import { Refusal, explain, follow, get, hasToken, setToken } from "./api.js";
import { showDetail } from "./detail.js";
import { button, copy, find, render, toast } from "./dom.js";
import { fillForm, filters, navigate, showPartitionChoices, showStates } from "./filters.js";
import { showMap, startMap } from "./map.js";
import { showGroups, showJobs, showPartitions, showProblems } from "./tables.js";
import { showTotals } from "./totals.js";

/** @typedef {import("./api.js").Partitions} Partitions @typedef {import("./api.js").Groups} Groups */

const CHECK_MS = 3000;
const PAGE = 100;
const OUT_OF_SERVICE = ["draining", "drained", "down"];

const limits = { groups: PAGE, problems: PAGE, jobs: PAGE };
/** What the listings were last drawn from. */
let drawn = "";
let heardAt = new Date();
let [isWanted, isBusy] = [false, false];

/** @param {keyof typeof limits} list */
function more(list) {
  return () => {
    limits[list] += 4 * PAGE;
    refresh();
  };
}

/** @param {string} selector @param {string} text */
function say(selector, text) {
  const element = find(selector, HTMLElement);
  element.hidden = text === "";
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} word @param {string} warning */
function showFreshness(word, warning) {
  say("#live", word);
  find("#live", HTMLElement).classList.toggle("fresh", warning === "");
  say("#banner", warning);
}

/** @param {(nodes: string) => unknown} use */
async function withShownNodes(use) {
  try {
    const [all] = /** @type {Groups} */ (await get("v1/groups", { ...filters(), fields: "nodes" })).groups;
    if (all) use(all.nodes);
    else toast("No node matches");
  } catch (error) {
    toast(explain(error));
  }
}

/** @param {boolean} mayOperate */
async function showListings(mayOperate) {
  const query = filters();
  const { state, ...anyState } = query;
  const troubled = OUT_OF_SERVICE.filter((name) => !state || state.split(",").includes(name)).join(",");
  const fields = "state,partitions,cpus,memory_mb,gres,features";
  /** @type {[Partitions, Partitions, Partitions, { nodes: Parameters<typeof showMap>[0] }, Groups, Groups]} */
  const [all, counted, shown, cells, groups, problems] = await Promise.all([
    get("v1/partitions"),
    get("v1/partitions", anyState),
    get("v1/partitions", query),
    get("v1/nodes", { ...query, fields: "state" }),
    get("v1/groups", { ...query, fields, limit: String(limits.groups) }),
    troubled
      ? get("v1/groups", { ...query, state: troubled, fields: "state,reason", limit: String(limits.problems) })
      : { total: 0, groups: [] },
  ]);
  showPartitionChoices(all.partitions.map(({ name }) => name));
  showStates(counted.cluster.states);
  showTotals(shown.cluster);
  showMap(cells.nodes);
  showPartitions(shown.partitions);
  showProblems(problems, mayOperate, more("problems"));
  showGroups(groups, mayOperate, more("groups"));
  render("#selection", mayOperate, () => [
    button("copy", "Copy hostlist", () => withShownNodes(copy)),
    mayOperate ? button("drain", "Drain…", () => withShownNodes((nodes) => operate(nodes, "drain"))) : null,
    mayOperate ? button("resume", "Resume…", () => withShownNodes((nodes) => operate(nodes, "resume"))) : null,
  ]);
}

/** @param {boolean} followsSlurm */
async function loadJobs(followsSlurm) {
  if (!followsSlurm) return "This gateway follows no Slurm, so it knows no jobs.";
  if (!hasToken()) return "Sign in to see jobs.";
  const { nodes, partition } = filters();
  const query = { state: "idle,hold,running,suspended", limit: String(limits.jobs) };
  /** @type {Promise<import("./api.js").Jobs>} */
  const jobs = get("v1/jobs", { ...query, ...(nodes && { nodes }), ...(partition && { partition }) });
  return jobs.catch(explain);
}

async function update() {
  try {
    /** @type {import("./api.js").Status} */
    const { replica, revision, stale, age_seconds: age, caller, slurm_replica: slurm } = await get("v1/status");
    const mayOperate = caller !== null && caller.role !== "read";
    say("#replica", `${replica} · revision ${revision}`);
    say("#sign", caller ? `Sign out ${caller.name}` : "Sign in");
    const source = JSON.stringify([revision, filters(), limits, mayOperate, document.documentElement.dataset.theme]);
    if (source !== drawn) await showListings(mayOperate);
    [drawn, heardAt] = [source, new Date()];
    say("#filter-error", "");
    showFreshness(stale ? "Stale" : "Live", stale ? `This data is ${age} s old: ${stale}.` : "");
    await Promise.all([showDetail(mayOperate), loadJobs(slurm !== null).then((jobs) => showJobs(jobs, more("jobs")))]);
  } catch (error) {
    const code = error instanceof Refusal ? error.status : 0;
    if (code === 400) return say("#filter-error", `This filter is not applied: ${explain(error)}.`);
    if (code !== 401)
      return showFreshness("Stale", `Not updated since ${heardAt.toLocaleTimeString()}: ${explain(error)}.`);
    setToken(null);
    say("#sign", "Sign in");
    showFreshness("Signed out", "Sign in to see this cluster.");
  }
}

/** Updates one at a time, and rests for longer after a slow one. */
async function refresh() {
  isWanted = true;
  if (isBusy) return;
  isBusy = true;
  while (isWanted && !document.hidden) {
    isWanted = false;
    const started = performance.now();
    await update();
    await new Promise((resolve) => setTimeout(resolve, Math.min(2000, 100 + 2 * (performance.now() - started))));
  }
  isBusy = false;
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const theme = localStorage.getItem("wikigate-theme") ?? (prefersDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  say("#theme", theme === "dark" ? "Light" : "Dark");
  refresh();
}

prefersDark.addEventListener("change", applyTheme);
find("#theme", HTMLElement).addEventListener("click", () => {
  localStorage.setItem("wikigate-theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
});
find("#sign", HTMLElement).addEventListener("click", () => {
  if (!hasToken()) return signIn(refresh);
  setToken(null);
  location.reload();
});
addEventListener("popstate", () => {
  fillForm();
  refresh();
});
document.addEventListener("visibilitychange", refresh);
startMap((node) => navigate({ node }));
fillForm();
applyTheme();
setInterval(refresh, CHECK_MS);
follow(refresh);
