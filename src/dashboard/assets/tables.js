// The tables. The server sorts, filters and pages them; a click here only changes what is asked for.

import { byId, html, show } from "./dom.js";
import { badge, brief, count, idOf, link, nameOf, visible } from "./format.js";

/** @import {Exchange, Link, Page, Queue, Resource, State} from "./api.js" */
/** @import {Child} from "./dom.js" */
/**
 * @template Row
 * @typedef {{title: string, sort?: string, isNumber?: boolean, cell: (row: Row) => Child[]}} Column
 */

/**
 * @template {string} Key
 * @param {string} title @param {Key} key @param {(value: number) => string} [format]
 * @returns {Column<Record<Key, number>>}
 */
function number(title, key, format = count) {
  return {
    title,
    sort: key,
    isNumber: true,
    cell: (row) => [html("span", { class: row[key] ? "" : "zero" }, format(row[key]))],
  };
}

/** @type {Column<Queue>[]} */
const QUEUES = [
  { title: "Queue", sort: "name", cell: (row) => [link(row)] },
  { title: "State", sort: "severity", cell: (row) => row.troubles.map((trouble) => badge(trouble)) },
  {
    title: "Fill",
    sort: "fill",
    cell: (row) => [html("progress", { value: row.fill, title: `Capacity ${count(row.capacity)}` })],
  },
  number("Ready", "ready"),
  number("Unsettled", "unsettled"),
  number("Delayed", "delayed"),
  number("Parked", "parked"),
  number("Dropped", "dropped"),
  number("Consumers", "consumers"),
  number("Blocked", "blocked_publishers"),
  number("In/s", "in_rate", brief),
  number("Ack/s", "ack_rate", brief),
  number("Retry/s", "retry_rate", brief),
];

/** @type {Column<Exchange>[]} */
const EXCHANGES = [
  { title: "Exchange", sort: "name", cell: (row) => [link(row)] },
  { title: "Kind", cell: (row) => [visible([row.kind, ...row.options].join(", "))] },
  number("Published", "published"),
  number("Forwarded", "forwarded"),
  number("Routed", "routed"),
  number("Unroutable", "unroutable"),
  number("In/s", "in_rate", brief),
  number("Routed/s", "out_rate", brief),
];

/** @type {Column<Link>[]} */
const LINKS = [
  { title: "Here", cell: (row) => [link(row.local)] },
  {
    title: "There",
    cell: (row) => [
      `${row.direction === "export" ? "→" : "←"} ${row.remote.is} ${nameOf(row.remote)} at ${row.server}`,
    ],
  },
  { title: "State", cell: (row) => [html("span", { class: `badge ${row.state}` }, row.state)] },
  number("Transferred", "transferred"),
  number("In flight", "in_flight"),
  number("Failed", "failed"),
  number("Repeated", "repeated"),
  {
    title: "Last error",
    cell: (row) => [row.last_error && html("span", { class: "wraps" }, visible(row.last_error))],
  },
];

/** @param {State} state @param {Record<string, string>} view */
export function showTables({ queues, exchanges, links }, view) {
  const { filter, trouble } = view;
  const named = filter && `has “${visible(filter)}” in its name`;
  const noQueue = [trouble && `is marked “${trouble}”`, named].filter(Boolean).join(" and ");
  const widen = html("button", { "data-trouble": trouble }, "Show every state");
  show(
    byId("queues"),
    heading("Queues", "queue", queues, trouble && `only ${trouble}`),
    queues.matching > 0
      ? table(QUEUES, queues.rows, "queue", view.queue_sort)
      : html("p", { class: "empty" }, noQueue ? `No queue ${noQueue}. ` : "None.", trouble && widen),
  );
  show(
    byId("exchanges"),
    heading("Exchanges", "exchange", exchanges, "a message counts as routed where it was published"),
    exchanges.matching > 0
      ? table(EXCHANGES, exchanges.rows, "exchange", view.exchange_sort)
      : html("p", { class: "empty" }, named ? `No exchange ${named}.` : "None."),
  );
  byId("links").hidden = links.length === 0;
  show(byId("links"), html("h2", {}, "Links to RabbitMQ"), table(LINKS, links));
}

/** @param {string} title @param {string} name @param {Page<unknown>} page @param {string} [remark] */
function heading(title, name, { total, matching, page, pages }, remark) {
  /** @type {(text: string, to: number) => Element} */
  const turn = (text, to) =>
    html("button", { "data-ask": `${name}_page`, "data-value": to, disabled: to < 0 || to >= pages }, text);
  const size = matching < total ? `${count(matching)} of ${count(total)}` : count(total);
  const pager = html(
    "nav",
    {},
    turn("Previous", page - 1),
    `${count(page + 1)} of ${count(pages)}`,
    turn("Next", page + 1),
  );
  return html("h2", {}, title, html("small", {}, size, remark && ` · ${remark}`), pages > 1 && pager);
}

/**
 * @template {Resource | Link} Row
 * @param {Column<Row>[]} columns @param {Row[]} rows
 * @param {string} [name] its name in the query, if it can be sorted @param {string} [order]
 */
function table(columns, rows, name, order) {
  const head = columns.map(({ title, sort, isNumber }) => {
    // Names start from A, and numbers from the greatest.
    const [first, second] = sort === "name" ? [sort, `-${sort}`] : [`-${sort}`, sort];
    const asks = { "data-ask": `${name}_sort`, "data-value": order === first ? second : first };
    const direction = name && sort && { [sort]: "ascending", [`-${sort}`]: "descending" }[order ?? ""];
    return html(
      "th",
      { class: isNumber && "number", "aria-sort": direction },
      name && sort ? html("button", asks, title) : title,
    );
  });
  const body = rows.map((row) => {
    const worst = "troubles" in row && Array.isArray(row.troubles) && row.troubles[0];
    return html(
      "tr",
      { class: worst && `troubled ${worst}`, "data-key": idOf("local" in row ? row.local : row) },
      ...columns.map(({ cell, isNumber }) => html("td", { class: isNumber && "number" }, ...cell(row))),
    );
  });
  return html(
    "div",
    { class: "scrolls" },
    html("table", {}, html("thead", {}, html("tr", {}, ...head)), html("tbody", {}, ...body)),
  );
}
