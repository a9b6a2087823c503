// The view of use: over time, by user, account and QOS, and what is set aside.

import { navigate, openView, parameter } from "./address.js";
import { get, orRefusal } from "./api.js";
import { showChart } from "./chart.js";
import { button, find, link, quiet, render } from "./dom.js";
import { number, size, time } from "./format.js";
import { hostlist } from "./hostlist.js";
import { figure, showTable } from "./table.js";

/** @import { Series } from "./chart.js" */
/** @import { Column } from "./table.js" */
/** @import { Allocation, License, Loader, Reservation, Share, Trend, Usage } from "./types.js" */

export const USE_PARAMETERS = { period: ["day", "week"] };

/** @type {Series[]} */
const USE_SERIES = [
  { title: "CPUs", colour: "running", value: (sample) => percent(sample.cpus) },
  { title: "Memory", colour: "good", value: (sample) => percent(sample.memory_mb) },
  { title: "GPUs", colour: "use-5", value: (sample) => percent(sample.gpus) },
];

/** @type {Series[]} */
const OUTAGE_SERIES = [
  { title: "Draining", colour: "draining", value: (sample) => sample.draining },
  { title: "Drained", colour: "drained", value: (sample) => sample.drained },
  { title: "Down", colour: "down", value: (sample) => sample.down },
];

/** @type {Column<Usage["pending"][number]>[]} */
const REASON_COLUMNS = [
  { title: "Reason", cell: (row) => row.reason },
  figure("Jobs", (row) => number(row.jobs)),
];

/** @type {Column<Reservation>[]} */
const RESERVATION_COLUMNS = [
  { title: "Name", cell: (row) => row.name },
  { title: "Nodes", cell: (row) => row.nodes && hostlist(row.nodes) },
  { title: "For", cell: (row) => [...row.users, ...row.accounts].join(", ") },
  { title: "From", cell: (row) => time(row.starts_at) },
  { title: "To", cell: (row) => time(row.ends_at) },
];

/** @type {Column<License>[]} */
const LICENSE_COLUMNS = [
  { title: "Name", cell: (row) => row.name },
  figure("In use", (row) => number(row.used)),
  figure("Free", (row) => number(row.free)),
  figure("Total", (row) => number(row.total)),
];

/**
 * A week is some 400 kB, and gains a sample only once a minute, so it is not read at every update.
 */
const TREND_LIFE_MS = 20_000;

/** @type {{ key: string, trend: Trend, readAt: number } | null} */
let lastTrend = null;

/** @type {Loader} */
export async function loadUseView({ status, signedIn }) {
  const period = parameter("period") === "week" ? "week" : "day";
  const getPrivate = (/** @type {string} */ route) =>
    signedIn ? orRefusal(get(route)) : "Sign in to see this.";

  /**
   * @type {[Trend, Usage | string, { reservations: Reservation[] } | string, { licenses: License[]
   * } | string]}
   */
  const [trend, usage, reservations, licenses] = await Promise.all([
    readTrend(status.instance, period),
    getPrivate("usage"),
    getPrivate("reservations"),
    getPrivate("licenses"),
  ]);

  return () => {
    showPeriods(period);
    showChart(find("#use-chart"), trend, USE_SERIES, "%");
    showChart(find("#outage-chart"), trend, OUTAGE_SERIES, "");

    showTable(find("#users"), shareColumns("user"), part(usage, "users"), "No jobs.");
    showTable(find("#accounts"), shareColumns("account"), part(usage, "accounts"), "No jobs.");
    showTable(find("#qos"), shareColumns("qos"), part(usage, "qos"), "No jobs.");
    showTable(find("#reasons"), REASON_COLUMNS, part(usage, "pending"), "No job waits.");
    showTable(
      find("#reservations"),
      RESERVATION_COLUMNS,
      part(reservations, "reservations"),
      "None.",
    );
    showTable(find("#licenses"), LICENSE_COLUMNS, part(licenses, "licenses"), "None.");
  };
}

/**
 * @param {string} instance Tells one cluster's database from another's.
 * @param {string} period
 */
async function readTrend(instance, period) {
  const key = `${instance} ${period}`;
  if (lastTrend?.key === key && Date.now() - lastTrend.readAt < TREND_LIFE_MS)
    return lastTrend.trend;

  /** @type {Trend} */
  const trend = await get("trend", { period });
  if (trend.samples.length > 0) lastTrend = { key, trend, readAt: Date.now() };
  return trend;
}

/** @param {string} chosen */
function showPeriods(chosen) {
  render(find("#periods"), chosen, () =>
    USE_PARAMETERS.period.map((period) =>
      button(period, `Last ${period}`, () => navigate({ period }), {
        "aria-pressed": String(period === chosen),
      }),
    ),
  );
}

/**
 * @param {string} filter The filter of the view of jobs that a name leads to.
 * @returns {Column<Share>[]}
 */
function shareColumns(filter) {
  const nameCell = (/** @type {Share} */ { name }) =>
    name ? link(name, () => openView("jobs", { [filter]: name })) : quiet("None");

  return [
    { title: "Name", cell: nameCell },
    figure("Running", (share) => number(share.running)),
    figure("Waiting", (share) => number(share.pending)),
    figure("CPUs", (share) => number(share.cpus)),
    figure("Memory", (share) => size(share.memory_mb)),
    figure("GPUs", (share) => number(share.gpus)),
  ];
}

/**
 * One member of a reply, or why there is no reply.
 * @template {object} Reply
 * @template {keyof Reply} Key
 * @param {Reply | string} reply
 * @param {Key} key
 */
function part(reply, key) {
  return typeof reply === "string" ? reply : reply[key];
}

/** @param {Allocation} allocation */
function percent({ allocated, total }) {
  return total > 0 ? (100 * allocated) / total : null;
}
