// The server's endpoints, and the shapes of their answers.

/** @typedef {{is: "queue" | "exchange", name: string}} Resource */
/** @typedef {"full" | "failing" | "stuck" | "stalled" | "paused" | "unreadable" | "parked"} Trouble */
/**
 * @typedef {Record<"in_rate" | "ack_rate" | "retry_rate" | "ready" | "delayed" | "parked" | "unsettled"
 *   | "capacity" | "consumers" | "blocked_publishers" | "accepted" | "acked" | "discarded" | "expired"
 *   | "dropped" | "purged" | "dead_lettered" | "taken" | "retried" | "scheduled" | "retrying"
 *   | "unreadable" | "cancelled" | "redriven" | "superseded" | "duplicates" | "withdrawn", number>} QueueNumbers
 */
/**
 * @typedef {Record<"in_rate" | "publish_rate" | "out_rate" | "unroutable_rate" | "published" | "forwarded"
 *   | "routed" | "unroutable" | "retained" | "forgotten", number>} ExchangeNumbers
 */
/** @typedef {{name: string, carries: string | null, options: string[]}} Declared */
/** @typedef {Declared & QueueNumbers & {is: "queue", fill: number, troubles: Trouble[]}} Queue */
/** @typedef {Declared & ExchangeNumbers & {is: "exchange", kind: string}} Exchange */
/** @typedef {{source: string, destination: Resource, binding: string, mapped: boolean}} Binding */
/** @typedef {{count: number, reason: string, obstacle: string}} Cause */
/**
 * @typedef {{key: string, id: string | null, attempts: number, reason: string, last_error: string | null,
 *   age: number | null}} Parked
 */
/** @typedef {{last_error: string | null, parked: Parked[]}} Failures */
/** @typedef {Queue & {why: Record<Trouble, string>, causes: Cause[], undeclared: number}} SelectedQueue */
/** @typedef {(SelectedQueue | Exchange) & {bindings: Binding[], binding_count: number}} Selected */
/** @typedef {(Queue | Exchange) & {hidden: number}} GraphNode */
/** @typedef {{is: "binding" | "alternate" | "dead letters", from: Resource, to: Resource, labels: string[], count: number}} Edge */
/**
 * @typedef {Record<"purge" | "replay" | "redrive" | "pause" | "delete", boolean>
 *   & {publish: string[], content_types: Record<string, string>}} Controls
 */
/**
 * @typedef {{server: string, direction: string, local: Resource, remote: Resource, state: string,
 *   last_error: string | null} & Record<"transferred" | "in_flight" | "failed" | "repeated", number>} Link
 */
/** @typedef {{failure: string | null, undeclared: {name: string, messages: number}[], undeclared_count: number}} Storage */
/**
 * @template Row
 * @typedef {{total: number, matching: number, page: number, pages: number, rows: Row[]}} Page
 */
/**
 * @typedef {object} State
 * @property {boolean} closed
 * @property {boolean} has_rates
 * @property {Record<Trouble, number>} troubles
 * @property {{queues: QueueNumbers, exchanges: ExchangeNumbers}} totals
 * @property {Page<Queue>} queues
 * @property {Page<Exchange>} exchanges
 * @property {{nodes: GraphNode[], edges: Edge[]}} graph
 * @property {Selected | null} selected
 * @property {Link[]} links
 * @property {Storage} storage
 * @property {Controls | null} controls
 */
/**
 * @typedef {{exchange: string, kind: string, matched: Binding[], missed: Binding[], missed_count: number,
 *   alternate: string | null, alternate_is_missing: boolean}} Hop
 */
/** @typedef {"blocks" | "drops" | "evicts" | "holds" | "keeps" | "delivers"} CopyFailure */
/** @typedef {{queues: string[], fates: Partial<Record<CopyFailure, string[]>>, hops: Hop[]}} Explanation */

const TIMEOUT_MS = 10_000;
const TOKEN_HEADER = "x-leveret-token";

/** The server answered, and said no. Any other error means that no answer came. */
export class Refusal extends Error {
  /** @param {number} status @param {string} [words] the server's own */
  constructor(status, words = `the server answered ${status}`) {
    super(words);
    this.status = status;
  }
}

/** @param {string} path @param {RequestInit} [options] */
async function call(path, options) {
  const response = await fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error("the server does not answer");
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({}));
  throw new Refusal(response.status, refusal.error);
}

/** @param {string} path @param {string} json @param {Record<string, string>} [headers] */
function post(path, json, headers) {
  return call(path, {
    method: "POST",
    body: json,
    headers: { "content-type": "application/json", ...headers },
  });
}

/** @param {Record<string, string>} view @returns {Promise<State>} */
export const fetchState = (view) => call(`api/state?${new URLSearchParams(view)}`);

/** @param {string} queue @param {string} token @returns {Promise<Failures>} */
export const fetchFailures = (queue, token) =>
  call(`api/failures?${new URLSearchParams({ queue })}`, { headers: { [TOKEN_HEADER]: token } });

/** @param {string} json @returns {Promise<Explanation>} */
export const explain = (json) => post("api/explain", json);

/** @param {string} json @param {string} token @returns {Promise<{count: number}>} */
export const act = (json, token) => post("api/action", json, { [TOKEN_HEADER]: token });
