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

/** @param {State} state */
export function showOverview({ totals: { queues, exchanges }, has_rates, troubles, closed }) {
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

  const found = /** @type {[Trouble, number][]} */ (Object.entries(troubles)).filter(
    ([, queues]) => queues > 0,
  );
  show(byId("troubles"), ...found.map(([trouble, queues]) => badge(trouble, `${count(queues)} ${trouble}`)));
  showStatus(closed ? "idle" : "live", closed ? "broker closed" : "live");
}

/** @param {"live" | "idle" | "lost"} kind @param {string} text */
export function showStatus(kind, text) {
  document.body.dataset.status = kind;
  show(byId("status"), text);
}
