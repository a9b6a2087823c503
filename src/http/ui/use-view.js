// The view of use: over time, in hours, by user, account and QOS, and what is set aside.

import { navigate, openView, parameter } from "./address.js";
import { explain, get, orRefusal, originOf, readSeldom } from "./api.js";
import { showChart } from "./chart.js";
import { button, find, findAs, link, quiet, render, setOptions, setText } from "./dom.js";
import { hours, number, size, time } from "./format.js";
import { hostlist } from "./hostlist.js";
import { figure, showTable } from "./table.js";

/** @import { Series } from "./chart.js" */
/** @import { Column } from "./table.js" */
/** @import { Allocation, License, Loader, Report, ReportRow, Reservation, Share, Trend, Usage } from "./types.js" */

/** @type {Record<string, number>} */
const PERIOD_HOURS = { hour: 1, day: 24, week: 7 * 24 };

export const USE_PARAMETERS = {
  period: Object.keys(PERIOD_HOURS),
  by: ["user", "account", "partition"],
};

/** @type {Series[]} */
const USE_SERIES = [
  {
    title: "CPUs",
    measure: "cpus_percent",
    colour: "running",
    value: (sample) => percent(sample.cpus),
  },
  {
    title: "Memory",
    measure: "memory_percent",
    colour: "good",
    value: (sample) => percent(sample.memory_mb),
  },
  {
    title: "GPUs",
    measure: "gpus_percent",
    colour: "use-6",
    value: (sample) => percent(sample.gpus),
  },
];

/** @type {Series[]} */
const OUTAGE_SERIES = [
  {
    title: "Draining",
    measure: "draining",
    colour: "draining",
    value: (sample) => sample.draining,
  },
  { title: "Drained", measure: "drained", colour: "drained", value: (sample) => sample.drained },
  { title: "Down", measure: "down", colour: "down", value: (sample) => sample.down },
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

/** The rest of the view waits no longer than this for the hours of a large site. */
const REPORT_WAIT_MS = 1000;

/** A week is about 1 MB. */
const readTrend = readSeldom(10_000, (query) => get("trend", query));
const readReport = readSeldom(60_000, (query) =>
  get("report", query).catch((error) => `Not available: ${explain(error)}.`),
);

const bySelect = findAs("#report-by", HTMLSelectElement);

export function startUseView() {
  bySelect.addEventListener("change", () => navigate({ by: bySelect.value }));
  addEventListener("popstate", showPeriods);
  showPeriods();
}

/** @type {Loader} */
export async function loadUseView({ status, signedIn, user }) {
  const period = chosen("period", "day");
  const by = chosen("by", "user");
  const since = new Date(Date.now() - (PERIOD_HOURS[period] ?? 0) * 3_600_000).toISOString();

  const origin = [originOf(status), period];
  /** @template T @param {() => Promise<T>} read */
  const ifSignedIn = (read) => (signedIn ? orRefusal(read()) : "Sign in to see this.");
  const forStaff = (/** @type {string} */ route) => (user ? "" : ifSignedIn(() => get(route)));

  /**
   * @type {[Trend, Report | string, Usage | string, { reservations: Reservation[] } | string,
   *   { licenses: License[] } | string]}
   */
  const [trend, report, usage, reservations, licenses] = await Promise.all([
    period === "hour" ? get("trend", { period }) : readTrend(origin, { period }),
    ifSignedIn(() => Promise.race([readReport([origin, by], { by, since }), reportDelay()])),
    ifSignedIn(() => get("usage")),
    forStaff("reservations"),
    forStaff("licenses"),
  ]);

  return () => {
    setText(find("#use-scope"), user ? `The tables count only the jobs of ${user}.` : "");
    for (const panel of document.querySelectorAll(".for-staff"))
      panel.toggleAttribute("hidden", Boolean(user));

    showChart(find("#use-chart"), trend, USE_SERIES, "%");
    showChart(find("#outage-chart"), trend, OUTAGE_SERIES, "");
    showReport(report, by, user);

    showTable(find("#users"), shareColumns("user", user), part(usage, "users"), "No jobs.");
    showTable(
      find("#accounts"),
      shareColumns("account", user),
      part(usage, "accounts"),
      "No jobs.",
    );
    showTable(find("#qos"), shareColumns("qos", user), part(usage, "qos"), "No jobs.");
    showTable(find("#reasons"), reasonColumns(user), part(usage, "pending"), "No job waits.");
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
 * @param {keyof USE_PARAMETERS} name
 * @param {string} otherwise
 */
function chosen(name, otherwise) {
  return USE_PARAMETERS[name].includes(parameter(name)) ? parameter(name) : otherwise;
}

/** @returns {Promise<string>} */
function reportDelay() {
  return new Promise((give) => setTimeout(give, REPORT_WAIT_MS, "The hours are being added up…"));
}

function showPeriods() {
  const current = chosen("period", "day");
  render(find("#periods"), current, () =>
    USE_PARAMETERS.period.map((period) =>
      button(period, `Last ${period}`, () => navigate({ period }), {
        "aria-pressed": String(period === current),
      }),
    ),
  );
}

/**
 * @param {Report | string} report
 * @param {string} by
 * @param {string | undefined} user
 */
function showReport(report, by, user) {
  /** @type {Column<ReportRow>[]} */
  const columns = [
    { title: "Name", cell: ({ name }) => jobsLink(name, { [by]: name }, user) },
    figure("Attempts", (row) => number(row.attempts)),
    figure("CPU hours held", (row) => hours(row.cpu_hours)),
    figure("CPU hours used by ended jobs", (row) => hours(row.used_cpu_hours)),
    figure("GPU hours held", (row) => hours(row.gpu_hours)),
  ];

  setOptions(
    bySelect,
    USE_PARAMETERS.by.map((value) => [value, value]),
    by,
  );
  setText(
    find("#report-span"),
    typeof report === "string" ? "" : `${time(report.since)} to ${time(report.until)}`,
  );
  showTable(find("#report"), columns, part(report, "rows"), "No job ran in this period.", {
    variant: by,
  });
}

/**
 * @param {string | undefined} user
 * @returns {Column<Usage["pending"][number]>[]}
 */
function reasonColumns(user) {
  return [
    {
      title: "Reason",
      cell: ({ reason, description }) => jobsLink(description ?? reason, { reason }, user),
    },
    figure("Jobs", (row) => number(row.jobs)),
  ];
}

/**
 * Leads to the jobs that a row counts.
 * @param {string} label
 * @param {Record<string, string>} filters
 * @param {string | undefined} user
 */
function jobsLink(label, filters, user) {
  return label
    ? link(label, () => openView("jobs", { user: user ?? "", ...filters }))
    : quiet("None");
}

/**
 * @param {string} filter The filter of the view of jobs that a name leads to.
 * @param {string | undefined} user
 * @returns {Column<Share>[]}
 */
function shareColumns(filter, user) {
  const state = "idle,hold,running,suspended";

  return [
    { title: "Name", cell: ({ name }) => jobsLink(name, { [filter]: name, state }, user) },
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
