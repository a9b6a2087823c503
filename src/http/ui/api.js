// The server's API. openapi/openapi.json describes it in full.

/**
 * @typedef {"idle" | "running" | "busy" | "draining" | "drained" | "down" | "unknown" | "future"} State
 * @typedef {{ name: string, type: string | null, count: number }} Gres
 * @typedef {{ total: number, usable: number, allocated: number, free: number }} Amounts
 * @typedef {{ nodes: number, states: Record<State, number>, cpus: Amounts, memory_mb: Amounts,
 *   gpus: (Amounts & { type: string | null })[] }} Totals
 * @typedef {{ cluster: Totals, partitions: (Totals & { name: string })[] }} Partitions
 * @typedef {{ state: State, reason: string | null, cpus: number | null, memory_mb: number | null,
 *   features: string[], partitions: string[], gres: Gres[] }} Description
 * @typedef {{ total: number, groups: (Description & { nodes: string, count: number })[] }} Groups
 * @typedef {Description & { name: string, flags: string[], reason_by: string | null, reason_at: string | null,
 *   cpus_allocated: number | null, memory_allocated_mb: number | null, disk_mb: number | null, arch: string | null,
 *   os: string | null, gres_allocated: Gres[] | null, load: number | null, free_memory_mb: number | null,
 *   updated_at: string }} ClusterNode
 * @typedef {{ total: number, jobs: { id: string, name: string, user: string, partition: string, state: string,
 *   reason: string | null, cpus: number, nodes: string | null, submitted_at: string }[] }} Jobs
 * @typedef {{ kind: string, fields: Record<string, { from: unknown, to: unknown }> }} Change
 * @typedef {{ at: string, actor: string, action: string, reason: string | null, job: string | null,
 *   error: string | null, changes: Change[] }} Entry
 * @typedef {{ replica: string, revision: number, age_seconds: number, stale: string | null,
 *   slurm_replica: string | null, caller: { name: string, role: string } | null }} Status
 */

/** @type {State[]} */
export const STATES = ["idle", "running", "busy", "draining", "drained", "down", "unknown", "future"];

const TOKEN = "wikigate-token";
const SILENCE_MS = 40_000;

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const headers = new Headers(options.headers);
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const response = await fetch(path, { signal: AbortSignal.timeout(20_000), ...options, headers });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `the server answered ${response.status}` }));
  throw new Refusal(response.status, problem.detail);
}

/** @template T @param {string} path @param {Record<string, string>} query @returns {Promise<T>} */
export async function get(path, query = {}) {
  const search = new URLSearchParams(query).toString();
  return (await request(search ? `${path}?${search}` : path, {})).json();
}

/** @param {string} nodes @param {string} verb @param {string} reason @returns {Promise<{ changed: number }>} */
export async function act(nodes, verb, reason) {
  const body = JSON.stringify({ reason });
  return (await request(`v1/nodes/${encodeURIComponent(nodes)}/${verb}`, { method: "POST", body })).json();
}

/**
 * Calls back on every event, for ever. EventSource cannot send a token, so the stream is read here.
 * @param {() => void} changed
 */
export async function follow(changed) {
  for (;;) {
    const abort = new AbortController();
    let watchdog = 0;
    try {
      const reader = (await request("v1/events", { signal: abort.signal })).body?.getReader();
      for (let part; (part = await reader?.read()) && !part.done;) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => abort.abort(), SILENCE_MS);
        // A keep-alive is a colon and two newlines.
        if (part.value.length > 3) changed();
      }
    } catch {
      // The status check tells the user.
    }
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "the server does not answer";
}
