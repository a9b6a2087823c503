// The columns of a table of jobs.

import { navigate } from "./address.js";
import { link, quiet } from "./dom.js";
import { duration, hours, number, shorten, size } from "./format.js";
import { hostlist } from "./hostlist.js";
import { badge } from "./states.js";
import { figure } from "./table.js";

/** @import { Column } from "./table.js" */
/** @import { Job, JobOutcome, JobState } from "./types.js" */

/** The cell that stands for each state of a job. @type {Record<JobState, string>} */
export const JOB_LOOKS = {
  idle: "unknown",
  hold: "drained",
  running: "running",
  suspended: "busy",
  completed: "future",
  removed: "future",
};

/** A job that has ended shows how, in place of its state. @type {Record<JobOutcome, [string, string]>} */
export const OUTCOME_LOOKS = {
  succeeded: ["idle", "succeeded"],
  failed: ["down", "failed"],
  timeout: ["down", "timed out"],
  out_of_memory: ["down", "out of memory"],
  node_failure: ["down", "node failure"],
  cancelled: ["cancelled", "cancelled"],
};

/** By the name that `sort` takes. @satisfies {Record<string, Column<Job>>} */
export const JOB_COLUMNS = {
  id: {
    title: "Id",
    kind: "word",
    cell: ({ id }) => link(id, () => navigate({ job: id, node: "" })),
  },
  name: { title: "Name", cell: (job) => shorten(job.name, 60) },
  user: { title: "User", cell: (job) => job.user },
  account: { title: "Account", cell: (job) => job.account },
  partition: { title: "Partition", cell: (job) => job.partition },
  qos: { title: "QOS", cell: (job) => job.qos },
  state: { title: "State", kind: "word", cell: jobBadge },
  cpus: figure("CPUs", (job) => number(job.cpus)),
  waiting: figure("Waiting", (job) => duration(job.waiting_seconds)),
  elapsed: figure("Elapsed", (job) => duration(job.elapsed_seconds)),
};

/** @type {Column<Job>[]} */
export const USED_COLUMNS = [figure("CPU time", cpuTime), figure("Peak memory", peakMemory)];

/** @type {Column<Job>} */
export const PLACE_COLUMN = {
  title: "Nodes or reason",
  cell: ({ nodes, reason }) => (nodes ? hostlist(nodes) : reason && quiet(shorten(reason, 80))),
};

/** @param {Job} job */
export function jobBadge({ state, outcome, exit_code: code, held_by: heldBy }) {
  if (outcome === "failed" && code) return badge("down", `failed (${code})`);
  if (outcome) return badge(...OUTCOME_LOOKS[outcome]);

  // Release 0.2 gives no outcome, and another cluster's gateway may be of it.
  if (state === "completed" && code) return badge("down", `failed (${code})`);
  return badge(JOB_LOOKS[state], state === "hold" && heldBy === null ? "blocked" : state);
}

/** @param {{ cpu_seconds?: number | null }} job Or one of its attempts. */
export function cpuTime({ cpu_seconds: seconds = null }) {
  if (seconds === null) return "";
  return seconds < 3600 ? duration(Math.round(seconds)) : `${hours(seconds / 3600)}h`;
}

/** @param {Job} job */
export function peakMemory({ peak_memory_mb: megabytes = null }) {
  return megabytes === null ? "" : size(megabytes);
}

/**
 * Rounds times to what the table prints, so that it is not drawn again each second.
 * @param {Job} job
 * @returns {Job}
 */
export function withRoundedTimes(job) {
  const round = (/** @type {number} */ seconds) =>
    seconds < 60 ? seconds : seconds - (seconds % 60);

  return {
    ...job,
    waiting_seconds: round(job.waiting_seconds),
    elapsed_seconds: job.elapsed_seconds === null ? null : round(job.elapsed_seconds),
  };
}
