// The selected queue or exchange: what is wrong with it, and its charts, books and bindings.

import { actionButtons } from "./actions.js";
import { Chart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { causeList, failureList } from "./failures.js";
import { badge, condition, count, idOf, link, nameOf, plural, visible } from "./format.js";
import { depthOf } from "./overview.js";

/** @import {Resource, Selected, SelectedQueue, State} from "./api.js" */

const QUEUE_TERMS = /** @type {const} */ ([
  "accepted",
  "acked",
  "dead_lettered",
  "dropped",
  "expired",
  "discarded",
  "purged",
  "taken",
  "cancelled",
  "redriven",
  "superseded",
  "duplicates",
  "withdrawn",
  "retried",
  "scheduled",
  "retrying",
  "capacity",
  "consumers",
  "blocked_publishers",
]);
const EXCHANGE_TERMS = /** @type {const} */ (["published", "forwarded", "routed", "unroutable", "retained", "forgotten"]);

/** These terms belong to features that most queues and exchanges do not use, and are left out at 0. */
const RARE_TERMS = ["cancelled", "redriven", "superseded", "duplicates", "withdrawn", "retained", "forgotten"];

/** @type {Record<string, string>} */
const LABELS = { dead_lettered: "dead-lettered", blocked_publishers: "blocked" };

let charts = { of: "", rates: new Chart(), depths: new Chart() };

/** @param {State} state @param {Resource | null} wanted what the address asks for, which may not exist */
export function showDetail({ selected, controls, has_rates }, wanted) {
  byId("selection").hidden = !wanted;
  if (!wanted) return show(byId("detail"));
  const heading = html(
    "h2",
    {},
    html("span", { id: "selected-name", class: "wraps" }, nameOf(wanted)),
    html("button", { "data-select": "", "aria-label": "Close" }, "×"),
  );
  if (!selected) {
    const text = `There is no ${wanted.is} of this name. It may have been deleted, or not yet declared.`;
    return show(byId("detail"), heading, html("p", { class: "empty" }, text));
  }
  const isQueue = selected.is === "queue";
  const summary = [isQueue ? "queue" : `${selected.kind} exchange`, ...selected.options].join(", ");
  show(
    byId("detail"),
    heading,
    html(
      "p",
      { class: "facts" },
      visible(summary),
      html("br"),
      selected.carries ? html("code", {}, selected.carries) : "no fixed type",
    ),
    isQueue && diagnosis(selected),
    controls && actionButtons(selected, controls),
    isQueue && failureList(selected, controls),
    ...drawCharts(selected, has_rates),
    books(selected),
    html("h3", {}, plural(selected.binding_count, "binding")),
    bindings(selected),
  );
}

/** @param {SelectedQueue} queue */
function diagnosis({ troubles, why, causes }) {
  const items = troubles.map((trouble) => {
    const details = trouble === "parked" && causeList(causes);
    return html("li", { class: `verdict ${trouble}` }, badge(trouble), why[trouble], details);
  });
  return html("ul", { class: "why", "data-key": "why" }, ...items);
}

/** @param {Selected} selected @param {boolean} hasRates */
function drawCharts(selected, hasRates) {
  if (charts.of !== idOf(selected)) charts = { of: idOf(selected), rates: new Chart(), depths: new Chart() };
  const { rates, depths } = charts;
  if (selected.is === "exchange") {
    rates.add(
      [
        ["in", "blue", selected.in_rate],
        ["published", "grey", selected.publish_rate],
        ["routed", "orange", selected.out_rate],
      ],
      hasRates,
    );
    return [rates.draw("Rates")];
  }
  rates.add(
    [
      ["in", "blue", selected.in_rate],
      ["ack", "green", selected.ack_rate],
      ["retry", "purple", selected.retry_rate],
    ],
    hasRates,
  );
  depths.add(depthOf(selected));
  return [rates.draw("Rates"), depths.draw("Held")];
}

/** @param {Selected} selected */
function books(selected) {
  /** @type {(term: string, value: number) => Element[]} */
  const entry = (term, value) =>
    value === 0 && RARE_TERMS.includes(term)
      ? []
      : [html("dt", {}, LABELS[term] ?? term), html("dd", {}, count(value))];
  const entries =
    selected.is === "queue"
      ? QUEUE_TERMS.flatMap((term) => entry(term, selected[term]))
      : EXCHANGE_TERMS.flatMap((term) => entry(term, selected[term]));
  return html("dl", { class: "books" }, ...entries);
}

/** @param {Selected} selected */
function bindings(selected) {
  const items = selected.bindings.map((binding) =>
    idOf(binding.destination) === idOf(selected)
      ? html("li", {}, condition(binding), " from ", link({ is: "exchange", name: binding.source }))
      : html("li", {}, condition(binding), " to ", link(binding.destination)),
  );
  const more = selected.binding_count - items.length;
  return html("ul", { class: "bindings" }, ...items, more > 0 && html("li", {}, `and ${count(more)} more`));
}
