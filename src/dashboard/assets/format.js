// Numbers, names and the small pieces that every part of the page shows alike.

import { byId, html, show } from "./dom.js";

/** @import {Binding, Resource, Trouble} from "./api.js" */

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => (value > Number.MAX_SAFE_INTEGER ? "∞" : whole.format(value));

/** At most three digits, for a rate or a tight spot. @param {number} value */
export const brief = (value) => compact.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** A span of time, in its largest unit that gives at least 2. @param {number} seconds */
export function duration(seconds) {
  const units = /** @type {const} */ ([
    [86_400, "days"],
    [3600, "h"],
    [60, "min"],
  ]);
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${count(Math.floor(seconds / size))} ${unit}`;
}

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
export const selects = ({ is, name }) => ({
  "data-select": is,
  "data-name": name,
  "data-key": idOf({ is, name }),
});

/** @param {Resource} resource */
export function link(resource) {
  return html(
    "button",
    { class: "name", title: `${resource.is} ${nameOf(resource)}`, ...selects(resource) },
    nameOf(resource),
  );
}

/** @param {Binding} binding */
export const condition = ({ binding, mapped }) =>
  html("span", {}, html("code", {}, visible(binding) || '""'), mapped && " if its mapping gives a value,");

/** Worst first. The queue's panel says why. @type {Record<Trouble, string>} */
const MEANINGS = {
  full: "The queue is at its limit",
  failing: "Most recent deliveries failed",
  stuck: "Deliveries are not being settled",
  stalled: "Ready messages are not being taken",
  paused: "The queue hands nothing out",
  unreadable: "Stored messages cannot be decoded",
  parked: "The queue holds messages that it has given up on",
};

export const TROUBLES = /** @type {Trouble[]} */ (Object.keys(MEANINGS));

/** @param {Trouble} trouble @param {string} [text] */
export const badge = (trouble, text = trouble) =>
  html("span", { class: `badge ${trouble}`, title: MEANINGS[trouble] }, text);

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

const TOAST_MS = { good: 6000, bad: 15_000 };
let toastTimer = 0;

/** Tells an outcome where it shows however the page is scrolled. @param {"good" | "bad"} tone @param {string} text */
export function toast(tone, text) {
  show(byId("toast"), html("p", { class: tone }, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(byId("toast")), TOAST_MS[tone]);
}
