// The server's endpoints, and the shapes of their answers.

/** @typedef {{is: "queue" | "exchange", name: string}} Resource */
/** @typedef {"full" | "failing" | "stuck" | "stalled" | "parked"} Trouble */
/**
 * @typedef {Record<"in_rate" | "ack_rate" | "retry_rate" | "ready" | "delayed" | "parked" | "unsettled"
 *   | "capacity" | "consumers" | "blocked_publishers" | "accepted" | "acked" | "discarded" | "expired"
 *   | "dropped" | "purged" | "dead_lettered" | "taken" | "retried", number>} QueueNumbers
 */
/** @typedef {Record<"in_rate" | "out_rate" | "unroutable_rate" | "published" | "routed" | "unroutable", number>} ExchangeNumbers */
/** @typedef {{name: string, carries: string | null, options: string[]}} Declared */
/** @typedef {Declared & QueueNumbers & {is: "queue", fill: number, troubles: Trouble[]}} Queue */
/** @typedef {Declared & ExchangeNumbers & {is: "exchange", kind: string}} Exchange */
/** @typedef {{source: string, destination: Resource, binding: string}} Binding */
/** @typedef {Queue & {why: Record<Trouble, string>}} SelectedQueue */
/** @typedef {(SelectedQueue | Exchange) & {bindings: Binding[], binding_count: number}} Selected */
/** @typedef {(Queue | Exchange) & {hidden: number}} GraphNode */
/** @typedef {{is: "binding" | "alternate" | "dead letters", from: Resource, to: Resource, labels: string[], count: number}} Edge */
/** @typedef {{purge: boolean, replay: boolean, delete: boolean, publish: string[], content_types: Record<string, string>}} Controls */
/**
 * @typedef {{server: string, direction: string, local: Resource, remote: Resource, state: string,
 *   last_error: string | null} & Record<"transferred" | "in_flight" | "failed" | "repeated", number>} Link
 */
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
 * @property {Controls | null} controls
 */
/**
 * @typedef {{exchange: string, kind: string, matched: Binding[], missed: Binding[], missed_count: number,
 *   alternate: string | null, alternate_is_missing: boolean}} Hop
 */
/** @typedef {"blocks" | "drops" | "evicts" | "keeps" | "delivers"} Fate */
/** @typedef {{queues: string[], fates: Partial<Record<Fate, string[]>>, hops: Hop[]}} Explanation */

const TIMEOUT_MS = 10_000;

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

/** @param {string} json @returns {Promise<Explanation>} */
export const explain = (json) => post("api/explain", json);

/** @param {string} json @param {string} token @returns {Promise<{count: number}>} */
export const act = (json, token) => post("api/action", json, { "x-leveret-token": token });
