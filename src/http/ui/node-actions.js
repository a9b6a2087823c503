// Draining and resuming. The dialog lists the nodes as they are now, and acts on the rows that are
// ticked. It sends those rows' hostlists, so it can never reach a node that it did not show, and
// what it showed of them as conditions, so it spares a node that a colleague has acted on since.

import { explain, get, post } from "./api.js";
import { openRequest, submitButton } from "./dialog.js";
import { button, el, quiet } from "./dom.js";
import { unknownWarning } from "./filters.js";
import { count, number, shorten, sum } from "./format.js";
import { hostlist } from "./hostlist.js";
import { IN_SERVICE, badge } from "./states.js";
import { FIRST_ROWS, figure, showTable } from "./table.js";

/** @import { Column } from "./table.js" */
/** @import { Group, Groups, Outcome, Query } from "./types.js" */

/**
 * @typedef {"drain" | "resume"} Verb
 *
 * @typedef {object} Target The nodes that a button stands for.
 * @property {Query} query Selects them, perhaps with others.
 * @property {Partial<Group>} [like] The values that tell them from those others.
 * @property {(groups: Group[]) => Group[]} ticked Which rows are ticked at first.
 */

/** No node has a reason that is this old. */
const NEVER = "1970-01-01T00:00:00Z";

/** A node goes from one of these to the other by itself, as its jobs end. */
const DRAIN_STATES = ["draining", "drained"];

const TITLES = { drain: "Drain", resume: "Resume" };

/**
 * @param {Verb} verb
 * @param {string} nodes Names the nodes for a screen reader.
 * @param {Target} target
 */
export function actionButton(verb, nodes, target) {
  const name = `${TITLES[verb]} ${shorten(nodes, 80)}`;
  return button(name, `${TITLES[verb]}…`, () => openAction(verb, target), {
    "aria-label": name,
    "data-verb": verb,
  });
}

/**
 * @param {Verb} verb
 * @param {Target} target
 */
export async function openAction(verb, target) {
  /** @type {Set<Group>} */
  const ticked = new Set();
  let newestReason = NEVER;

  const summary = el("div", { class: "stack summary" }, el("p", {}, "Reading the nodes…"));
  const choices = el("div", { class: "table choices" });
  const reason = el("input", {
    name: "reason",
    maxlength: "1024",
    autocomplete: "off",
    autofocus: "",
  });
  reason.required = verb === "drain";

  const submit = submitButton(TITLES[verb]);
  const showTicked = () => {
    submit.disabled = ticked.size === 0;
    submit.textContent = `${TITLES[verb]} ${count(nodesIn([...ticked]), "node")}`;
  };
  showTicked();

  const reasonLabel = verb === "drain" ? "Reason" : "Note for the history (optional)";
  openRequest({
    kind: "action",
    title: TITLES[verb],
    fields: [summary, choices, el("label", {}, reasonLabel, reason)],
    submit,
    send: () => (verb === "drain" ? drain : resume)([...ticked], reason.value, newestReason),
  });

  let listing;
  try {
    // In this order, a reason that comes between the two readings counts as too new.
    newestReason = await readNewestReason(target.query);
    listing = await readTarget(target);
  } catch (error) {
    summary.replaceChildren(
      el("p", { class: "error" }, `The nodes cannot be read: ${explain(error)}.`),
    );
    return;
  }

  const offered = listing.groups.filter(
    ({ state }) => verb === "drain" || !IN_SERVICE.includes(state),
  );

  // What is ticked must be on screen: those rows come first, and no more of them than are drawn.
  const firstTicked = target.ticked(offered).slice(0, FIRST_ROWS);
  firstTicked.forEach((group) => ticked.add(group));
  const rows = [...firstTicked, ...offered.filter((group) => !ticked.has(group))];

  summary.replaceChildren(
    unknownWarning(listing) ?? "",
    el("p", {}, summarise(verb, listing.groups, offered)),
  );
  showTable(choices, choiceColumns(ticked, showTicked), rows, "");
  showTicked();
}

/**
 * When the last of these nodes' reasons was given, by the clock of whoever keeps them.
 * @param {Query} query
 */
async function readNewestReason(query) {
  /** @type {Groups} */
  const { groups } = await get("groups", { ...query, fields: "reason_at" });

  const times = groups.map((group) => group.reason_at ?? NEVER);
  return times.reduce((newest, at) => (Date.parse(at) > Date.parse(newest) ? at : newest), NEVER);
}

/**
 * The target's nodes by state, reason and its author, largest group first.
 * @param {Target} target
 */
async function readTarget({ query, like = {} }) {
  const fields = [...new Set(["state", "reason", "reason_by", ...Object.keys(like)])].join(",");
  /** @type {Groups} */
  const listing = await get("groups", { ...query, fields });

  const isAlike = (/** @type {Record<string, unknown>} */ group) =>
    Object.entries(like).every(
      ([name, value]) => JSON.stringify(group[name]) === JSON.stringify(value),
    );
  const groups = listing.groups.filter(isAlike).sort((a, b) => b.count - a.count);
  return { ...listing, groups };
}

/**
 * @param {Verb} verb
 * @param {Group[]} selected
 * @param {Group[]} offered
 */
function summarise(verb, selected, offered) {
  if (selected.length === 0) return "No node matches now.";

  const total = count(nodesIn(selected), "node");
  if (verb === "drain") return `${total} selected. Tick those to drain. Their running jobs go on.`;
  if (offered.length === 0) return `${total} selected, and all in service.`;
  return `${total} selected, ${number(nodesIn(offered))} not in service. Tick the reasons that no longer hold.`;
}

/**
 * @param {Set<Group>} ticked
 * @param {() => void} changed
 * @returns {Column<Group>[]}
 */
function choiceColumns(ticked, changed) {
  /** @param {Group} group */
  const checkbox = (group) => {
    const label = `${count(group.count, "node")}, ${group.state}: ${group.reason ?? "no reason"}`;
    const box = el("input", { type: "checkbox", "aria-label": label });
    box.checked = ticked.has(group);

    box.addEventListener("change", () => {
      if (box.checked) {
        ticked.add(group);
      } else {
        ticked.delete(group);
      }
      changed();
    });
    return box;
  };

  return [
    { title: "", kind: "word", cell: checkbox },
    ...reasonColumns(),
    { title: "Author", cell: (group) => group.reason_by },
  ];
}

/** @returns {Column<Group>[]} */
export function reasonColumns() {
  return [
    { title: "Reason", cell: (group) => group.reason ?? quiet("No reason") },
    { title: "State", kind: "word", cell: (group) => badge(group.state) },
    figure("Count", (group) => number(group.count)),
    { title: "Nodes", cell: (group) => hostlist(group.nodes) },
  ];
}

/**
 * It is one request, since the gateway replaces a reason only if all the nodes share it.
 * @param {Group[]} groups
 * @param {string} reason
 * @param {string} newestReason
 */
async function drain(groups, reason, newestReason) {
  /** @param {"reason" | "reason_by"} field */
  const shared = (field) => {
    const values = [...new Set(groups.map((group) => group[field] ?? ""))];
    return values.length === 1 ? values[0] : undefined;
  };

  const body = {
    nodes: groups.map((group) => group.nodes).join(","),
    reason,
    only_reason: shared("reason"),
    only_by: shared("reason_by"),
    only_until: newestReason,
  };
  return report("Drain", [await post("drain", body)]);
}

/**
 * @param {Group[]} groups
 * @param {string} note
 * @param {string} newestReason
 */
async function resume(groups, note, newestReason) {
  /** @type {Outcome[]} */
  const outcomes = [];

  for (const { nodes, state, reason, reason_by: author } of groups) {
    const conditions = {
      only_reason: reason ?? "",
      only_by: author ?? "",
      only_until: newestReason,
      only_state: DRAIN_STATES.includes(state) ? DRAIN_STATES : [state],
    };

    try {
      outcomes.push(await post("resume", { nodes, reason: note || undefined, ...conditions }));
    } catch (error) {
      if (error instanceof Error && outcomes.length > 0) {
        error.message += ` (after ${outcomes.length} of the ${groups.length} ticked rows were resumed)`;
      }
      throw error;
    }
  }
  return report("Resume", outcomes);
}

/**
 * @param {string} title
 * @param {Outcome[]} outcomes
 */
function report(title, outcomes) {
  const changed = count(sum(outcomes.map((outcome) => outcome.changed)), "node");
  const kept = nodesIn(outcomes.flatMap((outcome) => outcome.kept ?? []));
  return `${title}: ${changed} changed${kept > 0 ? `, ${number(kept)} left with their own reason` : ""}`;
}

/** @param {{ count: number }[]} groups */
export function nodesIn(groups) {
  return sum(groups.map((group) => group.count));
}
