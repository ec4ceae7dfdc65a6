// What an operator may do: the buttons, the question before each action, and the token.

import { act, fetchState, Refusal } from "./api.js";
import { byId, html, show } from "./dom.js";
import { count, nameOf, plural, reason, toast } from "./format.js";

/** @import {Controls, Resource, Selected, SelectedQueue} from "./api.js" */
/** @typedef {{text: string, verb: string, destroys?: boolean}} Question */
/**
 * @template Row
 * @typedef {object} Action
 * @property {string} label on its button
 * @property {keyof Controls} needs
 * @property {boolean} [destroys]
 * @property {string} [key] the same for two actions whose buttons take turns, so that the focus stays
 * @property {(row: Row) => boolean} [isHidden]
 * @property {(row: Row) => boolean} [isPointless] whether its button is disabled
 * @property {(name: string, row: Row) => string} ask
 * @property {(messages: string) => string} tell
 */

/** @type {Record<string, Action<SelectedQueue>>} */
const QUEUE_ACTIONS = {
  pause: {
    label: "Pause",
    needs: "pause",
    isHidden: ({ troubles }) => troubles.includes("paused"),
    ask: (name) => `Pause ${name}? Its consumers get nothing more, and publishers can still fill it.`,
    tell: () => "Paused the queue.",
  },
  resume: {
    label: "Resume",
    needs: "pause",
    key: "pause",
    isHidden: ({ troubles }) => !troubles.includes("paused"),
    ask: (name, { ready }) => `Resume ${name}, and hand out its ${plural(ready, "ready message")}?`,
    tell: () => "Resumed the queue.",
  },
  replay: {
    label: "Replay",
    needs: "replay",
    isPointless: ({ parked }) => parked === 0,
    ask: (name, { parked }) => `Replay ${plural(parked, "parked message")} of ${name}?`,
    tell: (messages) => `Replayed ${messages}.`,
  },
  redrive: {
    label: "Redrive",
    needs: "redrive",
    isPointless: ({ ready }) => ready === 0,
    ask: (name, { ready }) =>
      `Redrive up to ${plural(ready, "message")} from ${name}? ` +
      "Each dead letter goes back to the queue where it died, if that queue has room. Other messages stay.",
    tell: (messages) => `Sent ${messages} back.`,
  },
  purge: {
    label: "Purge",
    needs: "purge",
    destroys: true,
    ask: (name, { ready, delayed, parked }) =>
      `Purge ${plural(ready + delayed + parked, "message")} from ${name}? ` +
      `That is ${count(ready)} ready, ${count(delayed)} delayed and ${count(parked)} parked.`,
    tell: (messages) => `Purged ${messages}.`,
  },
  delete_queue: {
    label: "Delete",
    needs: "delete",
    destroys: true,
    ask: (name, { ready, delayed, parked, unreadable, undeclared }) =>
      `Delete ${name} and its ${plural(ready + delayed + parked + unreadable + undeclared, "message")}?`,
    tell: (messages) => `Deleted the queue and ${messages}.`,
  },
};

/** @type {Record<string, Action<Selected>>} */
const EXCHANGE_ACTIONS = {
  delete_exchange: {
    label: "Delete",
    needs: "delete",
    destroys: true,
    ask: (name, { binding_count }) => `Delete ${name} and its ${plural(binding_count, "binding")}?`,
    tell: () => "Deleted the exchange.",
  },
};

const actionsOf = (/** @type {Resource} */ { is }) =>
  /** @type {Record<string, Action<Selected>>} */ (is === "queue" ? QUEUE_ACTIONS : EXCHANGE_ACTIONS);

/** @param {Selected} selected @param {Controls} controls */
export function actionButtons(selected, controls) {
  const allowed = Object.entries(actionsOf(selected)).filter(
    ([, { needs, isHidden }]) => controls[needs] && !isHidden?.(selected),
  );
  const buttons = allowed.map(([action, { label, key, destroys, isPointless }]) => {
    const data = { "data-action": action, "data-is": selected.is, "data-name": selected.name };
    const looks = { class: destroys && "destroys", disabled: isPointless?.(selected) };
    return html("button", { "data-key": key ?? action, ...data, ...looks }, label);
  });
  return html("div", { class: "buttons", "data-key": "actions" }, ...buttons);
}

/** Asks, acts, and tells the outcome. @param {string} action @param {Resource} resource */
export async function perform(action, resource) {
  const { label, destroys, ask, tell } = actionsOf(resource)[action];
  const name = `${resource.is} “${nameOf(resource)}”`;
  // The page may be frozen, and the question must count the messages that are there now.
  const { selected } = await fetchState({ [resource.is]: resource.name });
  if (!selected) throw new Error(`there is no ${name} any more`);
  const question = { text: ask(name, selected), verb: label, destroys };
  const request = JSON.stringify({ action, [resource.is]: resource.name });
  const done = await askThen(question, (token) => act(request, token));
  if (done) toast("good", tell(plural(done.count, "message")));
}

const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
const tokenField = /** @type {HTMLInputElement} */ (byId("token"));
const goAhead = /** @type {HTMLButtonElement} */ (byId("go-ahead"));

/** The token that the server last took. It is kept here alone, so a reload forgets it. */
let knownToken = "";

/**
 * Sends a request that changes nothing. The question is asked only if the token is not known.
 * @template Answer
 * @param {Question} question @param {(token: string) => Promise<Answer>} send
 * @returns {Promise<Answer | null>} `null` if the user declined
 */
export function withToken(question, send) {
  return knownToken ? send(knownToken).catch(() => askThen(question, send)) : askThen(question, send);
}

/**
 * Asks the user, and for the token unless it is known, and then sends. A refusal is shown in the
 * question, which stays open for another try.
 * @template Answer
 * @param {Question} question @param {(token: string) => Promise<Answer>} send
 * @returns {Promise<Answer | null>} `null` if the user declined
 */
export async function askThen({ text, verb, destroys }, send) {
  if (dialog.open) return null;
  show(byId("question"), text);
  show(goAhead, verb);
  goAhead.className = destroys ? "primary destroys" : "primary";
  dialog.showModal();
  let refusal = "";
  while (await isConfirmed(refusal, destroys)) {
    const token = knownToken || tokenField.value.trim();
    try {
      const answer = await send(token);
      knownToken = token;
      dialog.close();
      return answer;
    } catch (error) {
      const isRefusal = error instanceof Refusal;
      refusal = isRefusal ? `Refused: ${reason(error)}.` : "No answer came. Check before you try again.";
      if (isRefusal && error.status === 403) knownToken = tokenField.value = "";
      if (!dialog.open) throw error;
    }
  }
  return null;
}

/**
 * Waits for the user's answer to the open question.
 * @param {string} refusal of the last try, if any @param {boolean} [destroys]
 * @returns {Promise<boolean>}
 */
function isConfirmed(refusal, destroys) {
  show(byId("refusal"), refusal);
  byId("token-label").hidden = tokenField.disabled = knownToken !== "";
  goAhead.disabled = false;
  const next = knownToken ? goAhead : tokenField;
  const isRetyping = refusal && !knownToken && !tokenField.value;
  (destroys && !isRetyping ? byId("cancel") : next).focus();
  return new Promise((resolve) => {
    dialog.onclose = () => dialog.open || resolve(false);
    dialog.onsubmit = () => {
      goAhead.disabled = true;
      resolve(true);
    };
  });
}

dialog.addEventListener("submit", (event) => event.preventDefault());
dialog.addEventListener("close", () => {
  tokenField.value = "";
});
byId("cancel").addEventListener("click", () => dialog.close());
