// Why a queue's messages have failed: the causes for anyone, and the errors for the holder of the token.

import { withToken } from "./actions.js";
import { fetchFailures } from "./api.js";
import { html } from "./dom.js";
import { count, duration, nameOf, plural, visible } from "./format.js";

/** @import {Cause, Controls, Failures, Parked, SelectedQueue} from "./api.js" */

/** The list that is open, if any. @type {{queue: string, token: string, failures: Failures} | null} */
let opened = null;

/** @param {Cause[]} causes */
export function causeList(causes) {
  const items = causes.map((cause) =>
    html("li", {}, html("b", {}, count(cause.count)), ` ${cause.reason}, and ${cause.obstacle}.`),
  );
  return html("ul", { class: "causes" }, ...items);
}

/** Opens or closes the list of a queue's errors and parked messages. @param {string} queue */
export async function toggleFailures(queue) {
  if (opened?.queue === queue) {
    opened = null;
    return;
  }
  const text = `Show the errors and parked messages of queue “${nameOf({ is: "queue", name: queue })}”?`;
  opened = await withToken({ text, verb: "Show" }, async (token) => {
    return { queue, token, failures: await fetchFailures(queue, token) };
  });
}

/** Reads the open list again. The list closes with its panel. @param {string | undefined} selected */
export async function updateFailures(selected) {
  if (opened?.queue !== selected) opened = null;
  const list = opened;
  if (list) list.failures = await fetchFailures(list.queue, list.token).catch(() => list.failures);
}

/** @param {SelectedQueue} queue @param {Controls | null} controls */
export function failureList({ name, parked, retried }, controls) {
  if (!controls || parked + retried === 0) return null;
  const failures = opened?.queue === name ? opened.failures : null;
  const label = parked > 0 ? "Errors and parked messages" : "Last error";
  const toggle = html("button", { "data-failures": name, "aria-expanded": String(failures !== null) }, label);
  const parts = failures ? [lastError(failures), parkedList(failures.parked, parked)] : [];
  return html("div", { class: "failures", "data-key": "failures" }, toggle, ...parts);
}

/** @param {Failures} failures */
function lastError({ last_error, parked }) {
  if (last_error === null) return parked.length === 0 && html("p", {}, "The latest retry gave no error.");
  return html("p", {}, "The latest retry failed with ", html("samp", {}, visible(last_error)));
}

/** @param {Parked[]} oldest @param {number} total */
function parkedList(oldest, total) {
  const more = total > oldest.length && html("li", {}, `and ${count(total - oldest.length)} newer`);
  return oldest.length > 0 && html("ol", { tabindex: 0 }, ...oldest.map(parkedItem), more);
}

/** @param {Parked} message */
function parkedItem({ key, id, attempts, reason, last_error, age }) {
  const facts = [
    id !== null && `id ${visible(id)}`,
    plural(attempts, "attempt"),
    age === null ? "parked in an earlier run" : `parked ${duration(age)} ago`,
  ];
  return html(
    "li",
    {},
    html("code", {}, visible(key) || '""'),
    html("span", { class: "facts" }, ` · ${facts.filter(Boolean).join(" · ")}`),
    html("div", {}, last_error === null ? reason : html("samp", {}, visible(last_error))),
  );
}
