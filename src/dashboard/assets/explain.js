// The form that says where a message would go, and that can publish a test message.

import { act, explain } from "./api.js";
import { byId, html, show } from "./dom.js";
import { condition, count, link, nameOf, plural, reason } from "./format.js";

/** @import {Binding, Explanation, Hop, State} from "./api.js" */

/** A fanout may match thousands. */
const MAX_LISTED = 30;

const form = /** @type {HTMLFormElement} */ (byId("explain"));
const field = (/** @type {string} */ name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/** @type {string[]} */
let openForPublishing = [];

/** @param {State} state */
export function updateForm({ exchanges, controls }) {
  show(byId("exchange-names"), ...exchanges.rows.map(({ name }) => html("option", { value: name })));
  openForPublishing = controls?.publish ?? [];
  offerPublishing();
}

/** @param {string} name */
export function chooseExchange(name) {
  field("exchange").value = name;
  form.dispatchEvent(new Event("input"));
}

function offerPublishing() {
  const isOpen = openForPublishing.includes(field("exchange").value);
  form.querySelectorAll(".publishing").forEach((element) => element.toggleAttribute("hidden", !isOpen));
}

/** @param {(explanation: Explanation | null) => void} onAnswer */
export function startForm(onAnswer) {
  form.addEventListener("input", () => {
    offerPublishing();
    show(byId("explanation"));
    onAnswer(null);
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      if (event.submitter?.getAttribute("value") === "publish") return await publish();
      const explanation = await explain(request({}));
      show(byId("explanation"), verdict(explanation), ...explanation.hops.map(hop));
      onAnswer(explanation);
    } catch (error) {
      show(byId("explanation"), html("p", { class: "verdict bad" }, reason(error)));
    }
  });
}

async function publish() {
  const json = request({ action: "publish", body: field("body").value });
  const queues = await act(
    `Publish this message to “${nameOf({ is: "exchange", name: field("exchange").value })}”?`,
    json,
  );
  if (queues !== null)
    show(
      byId("explanation"),
      html("p", { class: `verdict ${queues ? "good" : "bad"}` }, `Published to ${plural(queues, "queue")}.`),
    );
}

/**
 * The headers go as they were typed: parsing them here would turn `1.0` into `1`, which matches differently.
 * @param {object} more
 */
function request(more) {
  const headers = field("headers").value.trim() || "{}";
  try {
    if (!headers.startsWith("{")) throw new Error("they do not start with {");
    JSON.parse(headers);
  } catch (error) {
    throw new Error(`Write the headers as a JSON object, such as {"format": "pdf"}: ${reason(error)}`);
  }
  const rest = JSON.stringify({ exchange: field("exchange").value, key: field("key").value, ...more });
  return `{"headers":${headers},${rest.slice(1)}`;
}

/** @param {Explanation} explanation */
function verdict({ queues }) {
  if (queues.length === 0) return html("p", { class: "verdict bad" }, "No queue would get it.");
  const names = queues
    .slice(0, MAX_LISTED)
    .flatMap((name, index) => [index > 0 && ", ", link({ is: "queue", name })]);
  return html(
    "p",
    { class: "verdict good" },
    `${plural(queues.length, "queue")} would get it: `,
    ...names,
    queues.length > MAX_LISTED && ", …",
  );
}

/** @param {Hop} hop */
function hop({ exchange, kind, matched, missed, missed_count, alternate, alternate_is_missing }) {
  /** @type {(bindings: Binding[], total: number, mark: string) => (Element | false)[]} */
  const items = (bindings, total, mark) => [
    ...bindings.map(({ binding, destination }) =>
      html("li", { class: mark }, condition(binding), " to ", link(destination)),
    ),
    total > bindings.length && html("li", { class: mark }, `${count(total - bindings.length)} more`),
  ];
  const list = html(
    "ul",
    { class: "bindings" },
    ...items(matched.slice(0, MAX_LISTED), matched.length, "matched"),
    ...items(missed, missed_count, "missed"),
    matched.length + missed_count === 0 && html("li", {}, "It has no bindings."),
    alternate !== null &&
      html(
        "li",
        { class: alternate_is_missing ? "missed" : "matched" },
        "alternate ",
        link({ is: "exchange", name: alternate }),
        alternate_is_missing && " does not exist",
      ),
  );
  return html("div", {}, html("h3", {}, link({ is: "exchange", name: exchange }), ` ${kind}`), list);
}
