// One job: why it waits, where it runs, its history, and the commands that can be given to it.

import { openView } from "./address.js";
import { explain, get, orRefusal, post } from "./api.js";
import { followParameter } from "./detail.js";
import { openRequest, submitButton } from "./dialog.js";
import { button, el, facts, link, render } from "./dom.js";
import { count, duration, exactDuration, gres, number, size, time } from "./format.js";
import { hostlist } from "./hostlist.js";
import { OUTCOME_LOOKS, cpuTime, jobBadge, peakMemory, withRoundedTimes } from "./job-table.js";
import { badge } from "./states.js";
import { figure, showTable } from "./table.js";

/** @import { Column } from "./table.js" */
/** @import { Attempt, Job, JobDetail, Loader } from "./types.js" */

/** @typedef {{ route: string, title: string, done: string, effect: string }} Command */

/** @type {Command[]} */
const COMMANDS = [
  {
    route: "hold",
    title: "Hold",
    done: "held",
    effect: "It will not start until it is released.",
  },
  {
    route: "release",
    title: "Release",
    done: "released",
    effect: "The scheduler may then start it.",
  },
  {
    route: "requeue",
    title: "Requeue",
    done: "requeued",
    effect: "Its processes are ended, and it runs again from the start, or from a checkpoint.",
  },
  {
    route: "cancel",
    title: "Cancel",
    done: "cancelled",
    effect: "It ends for good. This cannot be undone.",
  },
];

/** @type {Column<Attempt>[]} */
const ATTEMPT_COLUMNS = [
  { title: "Attempt", kind: "word", cell: (attempt) => number(attempt.number + 1) },
  { title: "Nodes", cell: ({ nodes }) => nodes && hostlist(nodes) },
  { title: "Started", cell: (attempt) => time(attempt.started_at) },
  { title: "Ended", cell: (attempt) => time(attempt.ended_at) },
  { title: "Outcome", kind: "word", cell: attemptBadge },
  figure("CPU time", cpuTime),
];

const openJob = followParameter("job", (id) => ({ title: `Job ${id}`, history: { job: id } }));

/** @type {Loader} */
export async function loadJobDialog(context) {
  const detail = openJob();
  if (detail === null) return () => {};

  const reply = await orRefusal(readJob(detail.name));
  const job = typeof reply === "string" ? null : reply;
  await detail.history.update(context, [job?.state, job?.reason, job?.restarts]);

  // Another cluster's gateway names the commands of this gateway's token, not of the caller's.
  const mayControl = context.mayOperate || context.user !== undefined;
  const offered = COMMANDS.filter(({ route }) => mayControl && job?.commands?.includes(route));

  return () => {
    render(detail.actions, [offered, job && standing(job)], () =>
      offered.map(
        (command) =>
          job && button(command.route, `${command.title} job…`, () => confirmCommand(job, command)),
      ),
    );
    render(detail.facts, job ? withRoundedTimes(job) : reply, () => [
      job ? jobFacts(job) : el("p", { class: "error" }, String(reply)),
    ]);
    showTable(detail.related, ATTEMPT_COLUMNS, job?.attempts ?? "Not available.", "None.");
    detail.history.draw();
  };
}

/**
 * @param {string} id
 * @returns {Promise<JobDetail>}
 */
function readJob(id) {
  return get(`jobs/${encodeURIComponent(id)}`);
}

/**
 * What a colleague's command would change.
 * @param {Job} job
 */
function standing({ held_by: heldBy, restarts }) {
  return `${heldBy} ${restarts}`;
}

/** @param {Attempt} attempt */
function attemptBadge({ outcome, requeued }) {
  if (outcome === "cancelled" && requeued) return badge("cancelled", "requeued");
  return outcome && badge(...OUTCOME_LOOKS[outcome]);
}

/**
 * @param {Job} job
 * @param {Command} command
 */
function confirmCommand(job, { route, title, done, effect }) {
  const send = async () => {
    // Unlike the command, a reading that gets no answer has had no effect.
    const current = await readJob(job.id).catch((error) => {
      throw new Error(explain(error), { cause: error });
    });
    if (standing(current) !== standing(job))
      throw new Error("the job was held, released or requeued meanwhile, so look at it again");

    await post(`jobs/${encodeURIComponent(job.id)}/${route}`, {});
    return `Job ${job.id} was ${done}`;
  };

  const subject = facts([
    ["Name", job.name],
    ["User", job.user],
    ["State", jobBadge(job)],
  ]);
  openRequest({
    kind: "action",
    title: `${title} job ${job.id}`,
    fields: [subject, el("p", {}, effect)],
    submit: submitButton(`${title} the job`),
    leaveLabel: "Go back",
    send,
  });
}

/** @param {Job} job */
function jobFacts(job) {
  const isWaiting = job.state === "idle" || job.state === "hold";
  const minutes = job.time_limit_minutes;
  const limit = job.time_limit_seconds ?? (minutes === null ? null : minutes * 60);
  const checkpoint = job.checkpoint;

  return facts([
    ["State", jobBadge(job)],
    [isWaiting ? "Why it waits" : "Reason", job.reason],
    ["Nodes", place(job)],
    ["Name", job.name],
    ["User", job.user],
    ["Account", job.account],
    ["Partition", job.partition],
    ["QOS", job.qos],
    ["Request", request(job)],
    ["Constraint", job.features],
    ["Dependency", job.dependency],
    ["Submitted", time(job.submitted_at)],
    [isWaiting ? "Waiting for" : "Waited for", duration(job.waiting_seconds)],
    ["Started", time(job.started_at)],
    ["Elapsed", duration(job.elapsed_seconds)],
    ["Time limit", limit === null ? "none" : exactDuration(limit)],
    ["Restarts", job.restarts ? number(job.restarts) : null],
    ["Checkpoint", checkpoint ? `${checkpoint.number}, saved ${time(checkpoint.saved_at)}` : null],
    ["Checkpoint failure", job.checkpoint_failure ?? null],
    ["Ended", time(job.ended_at)],
    ["Exit code", job.exit_code === null ? null : number(job.exit_code)],
    ["CPU time", cpuTime(job)],
    ["Peak memory", peakMemory(job)],
    ["Comment", job.comment],
  ]);
}

/** @param {Job} job */
function place({ id, nodes, ended_at: endedAt }) {
  if (nodes === null) return null;

  const selection = endedAt === null ? `@job:${id}` : nodes;
  return el(
    "span",
    {},
    hostlist(nodes),
    " ",
    link("Show on the map", () => openView("nodes", { nodes: selection })),
  );
}

/** @param {Job} job */
function request(job) {
  const parts = [
    count(job.tasks, "task"),
    count(job.cpus, "CPU"),
    job.memory_per_cpu_mb && `${size(job.memory_per_cpu_mb)} per CPU`,
    job.memory_per_node_mb && `${size(job.memory_per_node_mb)} per node`,
    job.memory_per_node_mb === 0 && "all of each node's memory",
    job.gres_per_node.length > 0 && `${gres(job.gres_per_node)} per node`,
    job.gres_per_task.length > 0 && `${gres(job.gres_per_task)} per task`,
    gres(job.gres_per_job),
  ];
  return parts.filter(Boolean).join(", ");
}
