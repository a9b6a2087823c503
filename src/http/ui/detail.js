// One node, and what has been done to it.

import { actionButtons } from "./actions.js";
import { explain, get, hasToken } from "./api.js";
import { el, find, gres, number, render, size, time } from "./dom.js";
import { navigate, parameter } from "./filters.js";
import { badge } from "./map.js";

/** @typedef {import("./api.js").ClusterNode} ClusterNode @typedef {import("./api.js").Entry} Entry */

const dialog = find("#detail", HTMLDialogElement);
dialog.addEventListener("close", () => parameter("node") && navigate({ node: "" }));

/** @param {ClusterNode} node */
function facts(node) {
  const used = (/** @type {string} */ total, /** @type {string | null} */ part) =>
    part ? `${total} (${part} in use)` : total;
  const author = [node.reason_by, node.reason_at && time(node.reason_at)].filter(Boolean).join(", ");
  /** @type {[string, import("./dom.js").Child][]} */
  const rows = [
    ["State", badge(node.state)],
    ["Reason", node.reason && (author ? `${node.reason} (${author})` : node.reason)],
    ["Flags", node.flags.join(", ")],
    ["Partitions", node.partitions.join(", ")],
    ["CPUs", used(number(node.cpus), node.cpus_allocated ? number(node.cpus_allocated) : null)],
    ["Memory", used(size(node.memory_mb), node.memory_allocated_mb ? size(node.memory_allocated_mb) : null)],
    ["Resources", used(gres(node.gres), gres(node.gres_allocated ?? []))],
    ["Load", node.load === null ? null : String(node.load)],
    ["Free memory", node.free_memory_mb === null ? null : size(node.free_memory_mb)],
    ["Disk", size(node.disk_mb)],
    ["Features", node.features.join(", ")],
    ["System", [node.os, node.arch].filter(Boolean).join(", ")],
    ["Changed", time(node.updated_at)],
  ];
  return el(
    "dl",
    {},
    ...rows.filter(([, value]) => value).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

/** @param {unknown} value @returns {string} */
function print(value) {
  if (Array.isArray(value)) return value.map(print).join(", ") || "none";
  if (value === null) return "none";
  return typeof value === "object" ? gres([/** @type {import("./api.js").Gres} */ (value)]) : String(value);
}

/** @param {Entry} entry */
function item({ at, actor, action, job, reason, error, changes: [change] }) {
  const fields = Object.entries(change?.fields ?? {}).filter(([name]) => !["base_state", "reason"].includes(name));
  const changed = fields.map(([name, { from, to }]) => `${name}: ${print(from)} → ${print(to)}`).join("; ");
  const what = error ? `failed: ${error}` : change?.kind === "changed" ? changed : change?.kind;
  return el(
    "li",
    {},
    el("strong", {}, job ? `${action} ${job}` : action),
    reason && ` ${reason}`,
    el("p", { class: "quiet" }, [time(at), actor, what].filter(Boolean).join(" · ")),
  );
}

/** @param {boolean} mayOperate */
export async function showDetail(mayOperate) {
  const name = parameter("node");
  if (!name) return dialog.close();
  /** @type {Promise<{ entries: Entry[] }> | string} */
  const past = hasToken() ? get("v1/history", { nodes: name, limit: "30" }) : "Sign in to see the history.";
  const [node, history] = await Promise.all([
    /** @type {Promise<ClusterNode>} */ (get(`v1/nodes/${encodeURIComponent(name)}`)).catch(explain),
    Promise.resolve(past).catch(explain),
  ]);
  if (name !== parameter("node")) return;
  find("#detail-title", HTMLElement).textContent = name;
  render("#detail-actions", [name, mayOperate], () => (mayOperate ? actionButtons(name, ["drain", "resume"]) : []));
  render("#detail-body", [node, history], () => [
    typeof node === "string" ? el("p", { class: "error" }, node) : facts(node),
    el("h3", {}, "History"),
    typeof history === "string" ? el("p", { class: "quiet" }, history) : el("ol", {}, ...history.entries.map(item)),
  ]);
  if (!dialog.open) dialog.showModal();
}
