// Asks the server once a second for what is on view, and hands each part of the page its share.

import { perform } from "./actions.js";
import { fetchState, Refusal } from "./api.js";
import { showDetail } from "./detail.js";
import { byId, onClick } from "./dom.js";
import { chooseExchange, startForm, updateExplanation, updateForm } from "./explain.js";
import { toggleFailures, updateFailures } from "./failures.js";
import { idOf, reason, toast } from "./format.js";
import { showGraph } from "./graph.js";
import { showOverview, showStatus } from "./overview.js";
import { showTables } from "./tables.js";

/** @import {Resource} from "./api.js" */

const POLL_MS = 1000;

/** How many of the queues that a message would reach are brought into the graph. */
const MAX_EXPLAINED = 6;

const DEFAULT_VIEW = { queue_sort: "-severity", exchange_sort: "name" };

/** The parameters that take any text. The server may refuse a value of any other. */
const FREE_TEXT = ["filter", "queue", "exchange"];

const filter = /** @type {HTMLInputElement} */ (byId("filter"));

/** The query of `api/state`. It is kept in the address, so that a view can be reloaded or shared. @type {Record<string, string>} */
let view = {};
let [isFrozen, latestRequest, pollTimer] = [false, 0, 0];

/** The id of what the panel shows, and the element that had the focus before the panel took it. */
let panel = { id: "", opener: /** @type {Element | null} */ (null) };

async function refresh() {
  clearTimeout(pollTimer);
  const request = ++latestRequest;
  const [explanation] = await Promise.all([updateExplanation(), updateFailures(view.queue)]);
  const draw = JSON.stringify(explanation?.queues.slice(0, MAX_EXPLAINED) ?? []);
  const state = await fetchState({ ...DEFAULT_VIEW, ...view, draw }).catch(
    (/** @type {Error} */ error) => error,
  );
  if (request !== latestRequest) return;
  if (!isFrozen && !document.hidden) pollTimer = setTimeout(refresh, POLL_MS);
  if (state instanceof Error) return recover(state);

  const wanted = selection();
  showOverview(state, view.trouble);
  showDetail(state, wanted);
  showGraph(state, explanation);
  showTables(state, { ...DEFAULT_VIEW, ...view });
  updateForm(state);
  moveFocus(wanted ? idOf(wanted) : "");
  if (isFrozen) showStatus("frozen", "frozen");
}

/** @param {Error} error */
function recover(error) {
  const suspects = Object.keys(view).filter((name) => !FREE_TEXT.includes(name));
  if (error instanceof Refusal && error.status === 400 && suspects.length > 0) {
    toast("bad", `Part of the address was left out: ${reason(error)}.`);
    ask(Object.fromEntries(suspects.map((name) => [name, null])));
  } else {
    showStatus("lost", `${reason(error)}; ${isFrozen ? "frozen" : "retrying"}`);
  }
}

/** @returns {Resource | null} */
function selection() {
  const is = /** @type {const} */ (["queue", "exchange"]).find((is) => is in view);
  return is ? { is, name: view[is] } : null;
}

/** Gives the focus to a panel that has just opened, and back once it closes. @param {string} id */
function moveFocus(id) {
  if (id === panel.id) return;
  const isFromPanel = panel.id && document.activeElement?.matches("body, #selection, #selection *");
  panel = { id, opener: isFromPanel ? panel.opener : document.activeElement };
  // A panel closes only when the server has answered. If the user has moved on by then, the focus stays put.
  const target = id ? byId("selection") : panel.opener;
  if (target instanceof HTMLElement || target instanceof SVGElement) target.focus({ preventScroll: true });
  if (id) byId("selection").scrollTop = byId("side").scrollTop = 0;
}

/** @param {Record<string, string | null>} changes `null` takes a parameter away */
function ask(changes) {
  const before = JSON.stringify(selection());
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) delete view[name];
    else view[name] = value;
  }
  // Opening or closing a panel is a step that Back undoes. Sorting and filtering are not.
  const record = JSON.stringify(selection()) === before ? "replaceState" : "pushState";
  history[record](null, "", `${location.pathname}?${new URLSearchParams(view)}`);
  refresh();
}

function readAddress() {
  view = Object.fromEntries(new URLSearchParams(location.search));
  filter.value = view.filter ?? "";
  refresh();
}

// A new order starts at the first page.
onClick("ask", ({ ask: name, value }) => ask({ [name.replace("_sort", "_page")]: null, [name]: value }));
onClick("trouble", ({ trouble }) =>
  ask({ trouble: view.trouble === trouble ? null : trouble, queue_page: null }),
);
onClick("select", ({ select, name }) => {
  if (select === "exchange") chooseExchange(name);
  ask({ queue: null, exchange: null, ...(select && { [select]: name }) });
});
onClick("action", async ({ action, is, name }) => {
  await perform(action, /** @type {Resource} */ ({ is, name })).catch((error) =>
    toast("bad", `Failed: ${reason(error)}.`),
  );
  refresh();
});
onClick("failures", async ({ failures: queue }) => {
  await toggleFailures(queue).catch((error) => toast("bad", `Failed: ${reason(error)}.`));
  refresh();
});

filter.addEventListener("input", () =>
  ask({ filter: filter.value || null, queue_page: null, exchange_page: null }),
);
document.addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]")) return;
  // In a filter that has text, Escape clears the text.
  if (event.key === "Escape" && selection() && !(event.target === filter && filter.value)) {
    ask({ queue: null, exchange: null });
  } else if (event.key === "/" && !document.activeElement?.matches("input, textarea")) {
    event.preventDefault();
    filter.focus();
  }
});
byId("freeze").addEventListener("click", () => {
  isFrozen = !isFrozen;
  byId("freeze").ariaPressed = String(isFrozen);
  refresh();
});
document.addEventListener("visibilitychange", () => isFrozen || refresh());
window.addEventListener("popstate", readAddress);
startForm(refresh);
readAddress();
