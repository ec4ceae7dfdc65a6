// The selected queue or exchange: its charts, books and bindings, and what may be done to it.

import { act } from "./api.js";
import { Chart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { badge, condition, count, idOf, link, nameOf, plural, visible } from "./format.js";
import { depthOf } from "./overview.js";

/** @import {Controls, Resource, Selected, State} from "./api.js" */

const QUEUE_TERMS = /** @type {const} */ ([
  "accepted",
  "acked",
  "dead_lettered",
  "dropped",
  "expired",
  "discarded",
  "purged",
  "taken",
  "retried",
  "capacity",
]);
const EXCHANGE_TERMS = /** @type {const} */ (["published", "routed", "unroutable"]);

let charts = { of: "", rates: new Chart(), depths: new Chart() };

/** @param {State} state */
export function showDetail({ selected, controls, has_rates }) {
  byId("selection").hidden = !selected;
  if (!selected) return;
  if (charts.of !== idOf(selected)) charts = { of: idOf(selected), rates: new Chart(), depths: new Chart() };
  const isQueue = selected.is === "queue";
  charts.rates.add(
    [
      ["in", "blue", selected.in_rate],
      isQueue ? ["ack", "green", selected.ack_rate] : ["out", "orange", selected.out_rate],
    ],
    has_rates,
  );
  if (isQueue) charts.depths.add(depthOf(selected));

  const terms = isQueue
    ? QUEUE_TERMS.map((term) => [term, count(selected[term])])
    : EXCHANGE_TERMS.map((term) => [term, count(selected[term])]);
  const close = html("button", { "data-select": "", "aria-label": "Close" }, "×");
  const summary = [isQueue ? "queue" : `${selected.kind} exchange`, ...selected.options].join(", ");
  show(
    byId("detail"),
    html(
      "h2",
      {},
      html("span", { class: "wraps" }, nameOf(selected)),
      ...(isQueue ? selected.troubles.map((trouble) => badge(trouble)) : []),
      close,
    ),
    html(
      "p",
      { class: "facts" },
      visible(summary),
      html("br"),
      selected.carries ? html("code", {}, selected.carries) : "no fixed type",
    ),
    controls && buttons(selected, controls),
    charts.rates.draw("Rates"),
    isQueue && charts.depths.draw("Held"),
    html(
      "dl",
      { class: "books" },
      ...terms.flatMap(([term, value]) => [html("dt", {}, term.replace("_", "-")), html("dd", {}, value)]),
    ),
    html("h3", {}, plural(selected.binding_count, "binding")),
    bindings(selected),
  );
}

/** @param {Selected} selected */
function bindings(selected) {
  const items = selected.bindings.map(({ source, destination, binding }) =>
    idOf(destination) === idOf(selected)
      ? html("li", {}, condition(binding), " from ", link({ is: "exchange", name: source }))
      : html("li", {}, condition(binding), " to ", link(destination)),
  );
  const more = selected.binding_count - items.length;
  return html("ul", { class: "bindings" }, ...items, more > 0 && html("li", {}, `and ${count(more)} more`));
}

/** @param {Selected} selected @param {Controls} controls */
function buttons(selected, controls) {
  /** @type {(action: string, text: string, disabled?: boolean) => Element} */
  const button = (action, text, disabled) =>
    html(
      "button",
      { "data-action": action, "data-is": selected.is, "data-name": selected.name, disabled },
      text,
    );
  return html(
    "div",
    { class: "buttons" },
    selected.is === "queue" && controls.replay && button("replay", "Replay parked", selected.parked === 0),
    selected.is === "queue" && controls.purge && button("purge", "Purge"),
    controls.delete && button(`delete_${selected.is}`, "Delete"),
  );
}

/** @type {Record<string, {ask: (name: string) => string, tell: (messages: string) => string}>} */
const ACTIONS = {
  replay: {
    ask: (name) => `Replay the parked messages of ${name}?`,
    tell: (messages) => `Replayed ${messages}.`,
  },
  purge: {
    ask: (name) => `Drop every ready, delayed and parked message of ${name}?`,
    tell: (messages) => `Purged ${messages}.`,
  },
  delete_queue: {
    ask: (name) => `Delete ${name} with all its messages?`,
    tell: (messages) => `Deleted the queue and ${messages}.`,
  },
  delete_exchange: {
    ask: (name) => `Delete ${name} with its bindings?`,
    tell: () => "Deleted the exchange.",
  },
};

/**
 * @param {string} action @param {Resource} resource
 * @returns {Promise<string | null>} what to tell the user
 */
export async function perform(action, resource) {
  const { ask, tell } = ACTIONS[action];
  const touched = await act(
    ask(`${resource.is} “${nameOf(resource)}”`),
    JSON.stringify({ action, [resource.is]: resource.name }),
  );
  return touched === null ? null : tell(plural(touched, "message"));
}
