// The header and the two charts of the whole broker.

import { Chart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { badge, count } from "./format.js";

/** @import {QueueNumbers, State, Trouble} from "./api.js" */
/** @import {Reading} from "./chart.js" */

const [rates, depths] = [new Chart(), new Chart()];

/** @param {QueueNumbers} queue @returns {Reading[]} */
export const depthOf = (queue) => [
  ["ready", "blue", queue.ready],
  ["unsettled", "green", queue.unsettled],
  ["delayed", "grey", queue.delayed],
  ["parked", "purple", queue.parked],
];

/** @param {State} state @param {string} [only] the trouble that the table is narrowed to */
export function showOverview({ totals: { queues, exchanges }, has_rates, troubles, closed }, only) {
  rates.add(
    [
      ["publish in", "blue", exchanges.in_rate],
      ["publish out", "orange", queues.in_rate],
      ["ack", "green", queues.ack_rate],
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

  const buttons = /** @type {Trouble[]} */ (["full", "stalled", "parked"]).map((trouble) => {
    const asks = { "data-trouble": trouble, "aria-pressed": String(trouble === only) };
    const text = `${count(troubles[trouble])} ${trouble}`;
    return (troubles[trouble] > 0 || trouble === only) && html("button", asks, badge(trouble, text));
  });
  show(byId("troubles"), ...buttons);
  showStatus(closed ? "idle" : "live", closed ? "broker closed" : "live");
}

/** @param {"live" | "idle" | "lost"} kind @param {string} text */
export function showStatus(kind, text) {
  document.body.dataset.status = kind;
  show(byId("status"), text);
}
