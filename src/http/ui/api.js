// Requests to the gateway, and the token that goes with them.

import { parameter } from "./address.js";

/** @import { Query, Status } from "./types.js" */

const TOKEN_KEY = "wikigate-token";
const READ_TIMEOUT_MS = 15_000;

/** The gateway answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** The gateway could not be reached, or its answer was cut off. */
export class NoAnswer extends Error {
  /** @param {unknown} cause */
  constructor(cause) {
    super("the gateway does not answer", { cause });
  }
}

/**
 * Whether a write that ended so may have been carried out. A proxy's 502 or 504 says nothing of
 * what the gateway did, and the gateway's own 503 can come after Slurm was asked.
 * @param {unknown} error
 */
export function leavesDoubt(error) {
  return error instanceof NoAnswer || (error instanceof Refusal && error.status >= 500);
}

export function storedToken() {
  return sessionStorage.getItem(TOKEN_KEY);
}

/** @param {string | null} token */
export function storeToken(token) {
  if (token === null) {
    sessionStorage.removeItem(TOKEN_KEY);
  } else {
    sessionStorage.setItem(TOKEN_KEY, token);
  }
}

/**
 * Reads a route of the cluster that is shown, such as `nodes`.
 * @template T
 * @param {string} route
 * @param {Query} query
 * @returns {Promise<T>}
 */
export function get(route, query = {}) {
  const cluster = parameter("cluster");
  const prefix = cluster ? `clusters/${encodeURIComponent(cluster)}/` : "";
  const search = new URLSearchParams(query).toString();

  return getOwn(prefix + route + (search && `?${search}`));
}

/**
 * Reads a route of the gateway that serves this page, whichever cluster is shown.
 * @template T
 * @param {string} route
 * @returns {Promise<T>}
 */
export function getOwn(route, token = storedToken()) {
  return request(route, token, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
}

/**
 * A write has no time limit here, since giving up would not stop it.
 * @template T
 * @param {string} route
 * @param {object} body
 * @returns {Promise<T>}
 */
export function post(route, body) {
  return request(route, storedToken(), { method: "POST", body: JSON.stringify(body) });
}

/**
 * @template T
 * @param {string} route
 * @param {string | null} token
 * @param {RequestInit} options
 * @returns {Promise<T>}
 */
async function request(route, token, options) {
  const headers = new Headers(token === null ? {} : { Authorization: `Bearer ${token}` });

  let response;
  try {
    response = await fetch(`v1/${route}`, { ...options, headers });
    if (response.ok) return JSON.parse((await response.text()) || "null");
  } catch (error) {
    throw new NoAnswer(error);
  }

  // A proxy in front of the gateway may answer with something other than JSON.
  const problem = await response.json().catch(() => null);
  throw new Refusal(
    response.status,
    problem?.detail ?? `the answer had the status ${response.status}`,
  );
}

/**
 * For a part of a view that can be refused by itself: gives the cause in place of the data.
 * @template T
 * @param {Promise<T>} reply
 * @returns {Promise<T | string>}
 */
export async function orRefusal(reply) {
  try {
    return await reply;
  } catch (error) {
    if (error instanceof Refusal && error.status !== 401) return `Not available: ${error.message}.`;
    throw error;
  }
}

/**
 * For what is too large or too slow to be read at every update. Updates share one reading, whether
 * it is under way or done, unless it has failed.
 * @template T
 * @param {number} lifeMs
 * @param {(query: Query) => Promise<T>} read
 */
export function readSeldom(lifeMs, read) {
  /** @type {{ key: string, reply: Promise<T>, askedAt: number } | null} */
  let last = null;

  /**
   * @param {unknown} subject A reading is shared only for an equal one.
   * @param {Query} query
   */
  return (subject, query) => {
    const key = JSON.stringify(subject);
    if (last?.key === key && Date.now() - last.askedAt < lifeMs) return last.reply;

    const reply = read(query);
    last = { key, reply, askedAt: Date.now() };
    reply.catch(() => {
      if (last?.reply === reply) last = null;
    });
    return reply;
  };
}

/**
 * Tells what one run of one gateway has said from what any other has. After a restart, the
 * settings may be others, and the database may be an older copy.
 * @param {Status} status
 */
export function originOf(status) {
  return `${status.instance} ${status.started_at}`;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}
