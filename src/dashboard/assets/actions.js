// What an operator may do: the buttons, the question before each action, and the token.

import { act, fetchState, Refusal } from "./api.js";
import { byId, html, show } from "./dom.js";
import { count, nameOf, plural, reason, toast } from "./format.js";

/** @import {Controls, Queue, Resource, Selected} from "./api.js" */
/** @typedef {{text: string, verb: string, destroys?: boolean}} Question */
/**
 * @template Row
 * @typedef {object} Action
 * @property {string} label on its button
 * @property {keyof Controls} needs
 * @property {boolean} [destroys]
 * @property {(row: Row) => boolean} [isPointless] whether its button is disabled
 * @property {(name: string, row: Row) => string} ask
 * @property {(messages: string) => string} tell
 */

/** @type {Record<string, Action<Queue>>} */
const QUEUE_ACTIONS = {
  replay: {
    label: "Replay parked",
    needs: "replay",
    isPointless: ({ parked }) => parked === 0,
    ask: (name, { parked }) => `Replay ${plural(parked, "parked message")} of ${name}?`,
    tell: (messages) => `Replayed ${messages}.`,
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
    ask: (name, { ready, delayed, parked }) =>
      `Delete ${name} and its ${plural(ready + delayed + parked, "message")}?`,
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
  const allowed = Object.entries(actionsOf(selected)).filter(([, { needs }]) => controls[needs]);
  const buttons = allowed.map(([action, { label, destroys, isPointless }]) => {
    const data = { "data-action": action, "data-is": selected.is, "data-name": selected.name };
    const looks = { class: destroys && "destroys", disabled: isPointless?.(selected) };
    return html("button", { "data-key": action, ...data, ...looks }, label);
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
