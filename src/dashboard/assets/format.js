// Numbers, names and the small pieces that every part of the page shows alike.

import { html } from "./dom.js";

/** @import {Resource, Trouble} from "./api.js" */

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => (value > Number.MAX_SAFE_INTEGER ? "∞" : whole.format(value));

/** At most three digits, for a rate or a tight spot. @param {number} value */
export const brief = (value) => compact.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Spells out the characters that cannot be seen, or that would reorder their neighbours. @param {string} text */
export function visible(text) {
  const spell = (/** @type {string} */ character) => `\\u{${character.charCodeAt(0).toString(16)}}`;
  return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, spell);
}

/** @param {Resource} resource */
export const nameOf = ({ name }) => visible(name) || "(default)";

/** @param {Resource} resource */
export const idOf = ({ is, name }) => `${is} ${name}`;

/** The attributes that make a click select it. @param {Resource} resource */
export const selects = ({ is, name }) => ({ "data-select": is, "data-name": name });

/** @param {Resource} resource */
export function link(resource) {
  return html(
    "button",
    { class: "name", title: `${resource.is} ${nameOf(resource)}`, ...selects(resource) },
    nameOf(resource),
  );
}

/** @param {string} binding */
export const condition = (binding) => html("code", {}, visible(binding) || '""');

/** @type {Record<Trouble, string>} */
const MEANINGS = {
  full: "At its limit: publishers must wait, or messages are being dropped",
  stalled: "Messages are ready, and there is no consumer or nothing has been settled for 10 s",
  parked: "It holds messages that were given up on",
};

/** @param {Trouble} trouble @param {string} [text] */
export const badge = (trouble, text = trouble) =>
  html("span", { class: `badge ${trouble}`, title: MEANINGS[trouble] }, text);

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));
