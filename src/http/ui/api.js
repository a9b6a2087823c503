// Requests to the gateway, and the token that goes with them.

import { parameter } from "./address.js";

/** @import { Query } from "./types.js" */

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
  throw new Refusal(response.status, problem?.detail ?? `the gateway answered ${response.status}`);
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

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}
