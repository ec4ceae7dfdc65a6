// Asks the server once a second for what is on view, and hands each part of the page its share.

import { fetchState } from "./api.js";
import { perform, showDetail } from "./detail.js";
import { byId, onClick, show } from "./dom.js";
import { chooseExchange, startForm, updateForm } from "./explain.js";
import { reason } from "./format.js";
import { showGraph } from "./graph.js";
import { showOverview, showStatus } from "./overview.js";
import { showTables } from "./tables.js";

/** @import {Explanation, Resource} from "./api.js" */

const POLL_MS = 1000;
const TOAST_MS = 6000;

/** How many of the queues that a message would reach are brought into the graph. */
const MAX_EXPLAINED = 6;

/** The query of `api/state`. It is kept in the address, so that a view can be reloaded or shared. @type {Record<string, string>} */
const view = {
  queue_sort: "-severity",
  exchange_sort: "name",
  ...Object.fromEntries(new URLSearchParams(location.search)),
};
const filter = /** @type {HTMLInputElement} */ (byId("filter"));

/** @type {Explanation | null} */
let explanation = null;
let [isPaused, latestRequest, pollTimer, toastTimer] = [false, 0, 0, 0];

async function refresh() {
  clearTimeout(pollTimer);
  const request = ++latestRequest;
  const draw = JSON.stringify(explanation?.queues.slice(0, MAX_EXPLAINED) ?? []);
  const state = await fetchState({ ...view, draw }).catch((error) => reason(error));
  if (request !== latestRequest) return;
  if (!isPaused && !document.hidden) pollTimer = setTimeout(refresh, POLL_MS);
  if (typeof state === "string") return showStatus("lost", `not updating: ${state}`);

  showOverview(state, view.trouble);
  showGraph(state, explanation);
  showTables(state, view);
  showDetail(state);
  updateForm(state);
  if (isPaused) showStatus("idle", "paused");
}

/** @param {Record<string, string | null>} changes `null` takes a parameter away */
function ask(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) delete view[name];
    else view[name] = value;
  }
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(view)}`);
  refresh();
}

/** @param {string} text */
function toast(text) {
  show(byId("toast"), text);
  byId("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), TOAST_MS);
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
  const outcome = await perform(action, /** @type {Resource} */ ({ is, name })).catch(reason);
  if (outcome) toast(outcome);
  refresh();
});

filter.value = view.filter ?? "";
filter.addEventListener("input", () =>
  ask({ filter: filter.value || null, queue_page: null, exchange_page: null }),
);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.activeElement?.matches("input, textarea")) return;
  event.preventDefault();
  filter.focus();
});
byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  byId("pause").ariaPressed = String(isPaused);
  refresh();
});
document.addEventListener("visibilitychange", () => isPaused || refresh());
startForm((answer) => {
  if (answer === explanation) return;
  explanation = answer;
  refresh();
});
refresh();
