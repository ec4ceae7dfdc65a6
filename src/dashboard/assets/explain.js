// The form that says where a message would go, and that can publish a test message.

import { askThen } from "./actions.js";
import { act, explain, Refusal } from "./api.js";
import { byId, html, onClick, show } from "./dom.js";
import { condition, count, link, nameOf, plural, reason, toast } from "./format.js";

/** @import {Binding, Controls, Explanation, CopyFailure, Hop, State} from "./api.js" */

/** A fanout may match thousands. */
const MAX_LISTED = 30;

const form = /** @type {HTMLFormElement} */ (byId("explain"));
const field = (/** @type {string} */ name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/** By the name of each exchange that is open for publishing. @type {Controls["content_types"]} */
let contentTypes = {};

/** The request that the explanation answers. It is asked again at each refresh. @type {string | null} */
let question = null;

/** @param {State} state */
export function updateForm({ exchanges, controls }) {
  show(byId("exchange-names"), ...exchanges.rows.map(({ name }) => html("option", { value: name })));
  contentTypes = controls?.content_types ?? {};
  const choices = (controls?.publish ?? []).map((name) =>
    html("button", { type: "button", "data-choose": name }, nameOf({ is: "exchange", name })),
  );
  show(byId("publishable"), "Open for test messages:", ...choices);
  for (const part of form.querySelectorAll(".publishing")) part.toggleAttribute("hidden", choices.length === 0);
}

/** @param {string} name */
export function chooseExchange(name) {
  field("exchange").value = name;
  form.dispatchEvent(new Event("input"));
}

/** Shows where the message in the form would go now. @returns {Promise<Explanation | null>} */
export async function updateExplanation() {
  const asked = question;
  if (asked === null) return null;
  try {
    const explanation = await explain(asked);
    if (asked !== question) return null;
    show(byId("explanation"), ...verdicts(explanation), ...explanation.hops.map(hop));
    return explanation;
  } catch (error) {
    const text = error instanceof Refusal ? reason(error) : "No answer yet: the page is retrying.";
    if (asked === question) showOutcome("bad", text);
    return null;
  }
}

/** @param {() => Promise<void>} refresh */
export function startForm(refresh) {
  onClick("choose", ({ choose }) => chooseExchange(choose));
  form.addEventListener("input", () => {
    show(byId("explanation"));
    if (question === null) return;
    question = null;
    refresh();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    question = null;
    try {
      if (event.submitter?.getAttribute("value") === "publish") await publish();
      else question = request({});
    } catch (error) {
      showOutcome("bad", reason(error));
    }
    await updateExplanation();
    byId("explanation").scrollIntoView({ block: "nearest" });
    refresh();
  });
}

/** @param {"good" | "bad"} tone @param {string} text */
const showOutcome = (tone, text) => show(byId("explanation"), html("p", { class: `verdict ${tone}` }, text));

/** Throws, before it asks anything, if the form has a mistake that the page can see. */
async function publish() {
  const [name, body] = [field("exchange").value, field("body").value];
  const exchange = `exchange “${nameOf({ is: "exchange", name })}”`;
  if (!Object.hasOwn(contentTypes, name)) throw new Error(`The ${exchange} is not open for test messages.`);
  if (contentTypes[name] === "application/json") parse(body, "Write the body as JSON");
  const json = request({ action: "publish", body });
  show(byId("explanation"));
  const text = `Publish 1 message to ${exchange}?`;
  const done = await askThen({ text, verb: "Publish" }, (token) => act(json, token));
  if (!done) return;
  const tone = done.count > 0 ? "good" : "bad";
  const outcome =
    done.count > 0 ? `Published to ${plural(done.count, "queue")}.` : "Published, but no queue took it.";
  showOutcome(tone, outcome);
  toast(tone, outcome);
}

/** @param {string} json @param {string} cure what to say if it is not JSON */
function parse(json, cure) {
  try {
    return JSON.parse(json);
  } catch (error) {
    throw new Error(`${cure}: ${reason(error)}`);
  }
}

/**
 * The headers go as they were typed: parsing them here would turn `1.0` into `1`, which matches differently.
 * @param {object} more
 */
function request(more) {
  const headers = field("headers").value.trim() || "{}";
  const cure = 'Write the headers as a JSON object, such as {"format": "pdf"}';
  if (!headers.startsWith("{")) throw new Error(cure);
  parse(headers, cure);
  const rest = JSON.stringify({ exchange: field("exchange").value, key: field("key").value, ...more });
  return `{"headers":${headers},${rest.slice(1)}`;
}

/** Worst first. @type {[fate: CopyFailure, tone: string, say: (queues: string) => string][]} */
const FATES = [
  ["blocks", "bad", (queues) => `No queue would get it yet. The publisher would wait for room in ${queues}`],
  ["drops", "bad", (queues) => `${queues} would drop it for lack of room`],
  ["evicts", "stalled", (queues) => `${queues} would evict an older message to take it`],
  ["holds", "stalled", (queues) => `${queues} would keep it while paused`],
  ["keeps", "stalled", (queues) => `${queues} would keep it until a consumer comes`],
  ["delivers", "good", (queues) => `${queues} would get it`],
];

/** @param {Explanation} explanation */
function verdicts({ queues, fates }) {
  if (queues.length === 0) return [html("p", { class: "verdict bad" }, "No queue would get it.")];
  return FATES.map(([fate, tone, say]) => {
    const names = fates[fate];
    if (!names) return null;
    const links = names
      .slice(0, MAX_LISTED)
      .flatMap((name, index) => [index > 0 && ", ", link({ is: "queue", name })]);
    // A publish is all or nothing, so one blocking queue holds the message back from the rest.
    const text = `${fates.blocks && fate !== "blocks" ? "Then " : ""}${say(plural(names.length, "queue"))}: `;
    return html(
      "p",
      { class: `verdict ${tone}`, "data-key": fate },
      text,
      ...links,
      names.length > MAX_LISTED && ", …",
    );
  });
}

/** @param {Hop} hop */
function hop({ exchange, kind, matched, missed, missed_count, alternate, alternate_is_missing }) {
  /** @type {(bindings: Binding[], total: number, mark: string) => (Element | false)[]} */
  const items = (bindings, total, mark) => [
    ...bindings.map((binding) =>
      html("li", { class: mark }, condition(binding), " to ", link(binding.destination)),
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
