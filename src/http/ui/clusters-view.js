// The overview of all clusters, and the switch between them.

import { openView, parameter } from "./address.js";
import { getOwn } from "./api.js";
import { el, find, findAs, link, quiet, render, setOptions } from "./dom.js";
import { time } from "./format.js";
import { totalCards } from "./totals.js";

/** @import { Cluster, Loader, Partitions, Totals } from "./types.js" */

const OWN = "This cluster";

const clusterSelect = findAs("#cluster", HTMLSelectElement);

export function startClusterSwitch() {
  clusterSelect.addEventListener("change", () => {
    const view = parameter("view");
    openView(view === "clusters" ? "nodes" : view, { cluster: clusterSelect.value });
  });
}

/** @param {Cluster[]} clusters */
export function showClusterSwitch(clusters) {
  const chosen = parameter("cluster");
  const shown = clusters.find(({ name }) => name === chosen);

  /** @type {[string, string][]} */
  const options = clusters.map(({ name, away }) => [name, away ? `${name} (away)` : name]);
  if (chosen && !shown) options.push([chosen, `${chosen} (unknown)`]);

  setOptions(clusterSelect, [["", OWN], ...options], chosen);
  clusterSelect.hidden = options.length === 0;
  find("#views [value=clusters]").hidden = clusters.length === 0;

  const note = find("#elsewhere");
  note.hidden = !shown;
  render(note, [shown?.name, shown?.url], () => {
    if (!shown) return [];
    const ownPage = el("a", { href: shown.url, rel: "noreferrer" }, "its own dashboard");
    return [`${shown.name} is read through this gateway. To act on it, open `, ownPage, "."];
  });
}

/** @type {Loader} */
export async function loadClustersView({ clusters }) {
  /** @type {Partitions} */
  const own = await getOwn("partitions");

  return () => {
    const panels = clusters.map((cluster) => ({
      name: cluster.name,
      totals: cluster.totals,
      problem: problemOf(cluster),
    }));
    panels.unshift({ name: "", totals: own.cluster, problem: "" });
    render(find("#clusters"), panels, () => panels.map(panel));
  };
}

/** @param {Cluster} cluster */
function problemOf({ away, stale, seen_at: seenAt }) {
  if (away) return seenAt ? `Away since ${time(seenAt)}: ${away}` : `Away: ${away}`;
  return stale ? `Its data is stale: ${stale}.` : "";
}

/** @param {{ name: string, totals: Totals | null, problem: string }} cluster */
function panel({ name, totals, problem }) {
  return el(
    "section",
    { class: "panel", "data-cluster": name },
    el(
      "h2",
      {},
      link(name || OWN, () => openView("nodes", { cluster: name })),
    ),
    problem && el("p", { class: "warning" }, problem),
    totals ? el("div", { class: "cards" }, ...totalCards(totals)) : quiet("No figures."),
  );
}
