// One job: why it waits, where it runs, its history, and the commands that can be given to it.

import { openView } from "./address.js";
import { get, orRefusal, post } from "./api.js";
import { followParameter } from "./detail.js";
import { openRequest, submitButton } from "./dialog.js";
import { button, el, facts, link, render } from "./dom.js";
import { count, duration, gres, number, size, time } from "./format.js";
import { hostlist } from "./hostlist.js";
import { jobBadge, withRoundedTimes } from "./job-table.js";

/** @import { Job, JobState, Loader } from "./types.js" */

/**
 * @typedef {{ route: string, title: string, done: string, states: JobState[], effect: string }}
 * Command
 */

/** @type {Command[]} */
const COMMANDS = [
  {
    route: "hold",
    title: "Hold",
    done: "held",
    states: ["idle", "hold"],
    effect: "It will not start until it is released.",
  },
  {
    route: "release",
    title: "Release",
    done: "released",
    states: ["hold"],
    effect: "The scheduler may then start it.",
  },
  {
    route: "requeue",
    title: "Requeue",
    done: "requeued",
    states: ["running", "suspended"],
    effect: "Its processes are ended, and it runs again from the start, or from a checkpoint.",
  },
  {
    route: "cancel",
    title: "Cancel",
    done: "cancelled",
    states: ["idle", "hold", "running", "suspended"],
    effect: "It ends for good. This cannot be undone.",
  },
];

const openJob = followParameter("job", (id) => ({ title: `Job ${id}`, history: { job: id } }));

/** @type {Loader} */
export async function loadJobDialog(context) {
  const { signedIn, mayOperate, jobOwner } = context;
  const detail = openJob();
  if (detail === null) return () => {};

  /** @type {Job | string} */
  const reply = signedIn
    ? await orRefusal(get(`jobs/${encodeURIComponent(detail.name)}`))
    : "Sign in to see this job.";
  const job = typeof reply === "string" ? null : withRoundedTimes(reply);
  await detail.history.update(context, [job?.state, job?.reason]);

  const mayControl = mayOperate || (jobOwner !== undefined && job?.user === jobOwner);

  return () => {
    render(detail.actions, [mayControl, job?.state], () =>
      job && mayControl ? commandButtons(job) : [],
    );
    render(detail.facts, job ?? reply, () => [
      job ? jobFacts(job) : el("p", { class: "error" }, String(reply)),
    ]);
    detail.history.draw();
  };
}

/** @param {Job} job */
function commandButtons(job) {
  const possible = COMMANDS.filter(({ states }) => states.includes(job.state));
  return possible.map((command) =>
    button(command.route, `${command.title} job…`, () => confirmCommand(job, command)),
  );
}

/**
 * @param {Job} job
 * @param {Command} command
 */
function confirmCommand(job, { route, title, done, effect }) {
  const send = async () => {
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
  const limit = job.time_limit_minutes;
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
    ["Time limit", limit === null ? "none" : duration(limit * 60)],
    ["Restarts", job.restarts ? number(job.restarts) : null],
    ["Checkpoint", checkpoint ? `${checkpoint.number}, saved ${time(checkpoint.saved_at)}` : null],
    ["Checkpoint failure", job.checkpoint_failure ?? null],
    ["Ended", time(job.ended_at)],
    ["Exit code", job.exit_code === null ? null : number(job.exit_code)],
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
