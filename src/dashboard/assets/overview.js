// The header, the warnings of the store, and the two charts of the whole broker.

import { Chart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { badge, count, duration, plural, TROUBLES, visible } from "./format.js";

/** @import {QueueNumbers, State, Storage} from "./api.js" */
/** @import {Reading} from "./chart.js" */

const [rates, depths] = [new Chart(), new Chart()];

/** When the figures on the page were read. @type {number | null} */
let readAt = null;

/** @param {QueueNumbers} queue @returns {Reading[]} */
export const depthOf = (queue) => [
  ["ready", "blue", queue.ready],
  ["unsettled", "green", queue.unsettled],
  ["delayed", "grey", queue.delayed],
  ["parked", "purple", queue.parked],
];

/** @param {State} state @param {string} [only] the trouble that the table is narrowed to */
export function showOverview({ totals: { queues, exchanges }, has_rates, troubles, closed, storage }, only) {
  showStorage(storage);
  rates.add(
    [
      ["publish in", "blue", exchanges.publish_rate],
      ["publish out", "orange", queues.in_rate],
      ["ack", "green", queues.ack_rate],
      ["retry", "purple", queues.retry_rate],
      ["unroutable", "red", exchanges.unroutable_rate],
    ],
    has_rates,
  );
  depths.add(depthOf(queues));
  show(
    byId("charts"),
    html("section", {}, rates.draw("Messages per second")),
    html("section", {}, depths.draw("Messages held")),
  );

  const buttons = TROUBLES.map((trouble) => {
    const asks = { "data-key": trouble, "data-trouble": trouble, "aria-pressed": String(trouble === only) };
    const text = `${count(troubles[trouble])} ${trouble}`;
    return (troubles[trouble] > 0 || trouble === only) && html("button", asks, badge(trouble, text));
  });
  show(byId("troubles"), ...buttons);
  readAt = Date.now();
  showStatus(closed ? "closed" : "live", closed ? "broker closed" : "live");
}

/** @param {Storage} storage */
function showStorage({ failure, undeclared, undeclared_count }) {
  /** @type {(tone: string, text: string) => Element} */
  const warning = (tone, text) => html("p", { class: `verdict ${tone}` }, visible(text));
  const queues = undeclared.map(({ name, messages }) => `${name} (${plural(messages, "message")})`);
  if (undeclared_count > queues.length) queues.push(`and ${count(undeclared_count - queues.length)} more`);
  const cure = "Declare each queue as durable, or delete it.";
  show(
    byId("storage"),
    failure !== null && warning("bad", `The store cannot be written: ${failure}`),
    queues.length > 0 && warning("stalled", `Stored, but not declared: ${queues.join(", ")}. ${cure}`),
  );
}

/** @param {"live" | "closed" | "frozen" | "lost"} kind @param {string} text */
export function showStatus(kind, text) {
  document.body.dataset.status = kind;
  show(byId("status"), text);
  showAge();
}

/** The age stands apart from the status, which a screen reader would read out at each change. */
function showAge() {
  const isStale = ["frozen", "lost"].includes(document.body.dataset.status ?? "");
  show(
    byId("age"),
    isStale && readAt !== null && `figures are ${duration((Date.now() - readAt) / 1000)} old`,
  );
}

setInterval(showAge, 1000);
