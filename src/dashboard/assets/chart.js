// A line chart of the last two minutes. The history lives in the browser.

import { html, svg } from "./dom.js";
import { brief } from "./format.js";

const SPAN_MS = 120_000;

/** A pause longer than this is drawn as a gap. */
const GAP_MS = 5_000;

/** @typedef {[name: string, colour: string, value: number]} Reading */

export class Chart {
  /** @type {{at: number, values: number[]}[]} */
  #history = [];
  /** @type {Reading[]} */
  #latest = [];

  /** @param {Reading[]} readings @param {boolean} areKnown false for rates that need another reading */
  add(readings, areKnown = true) {
    const at = performance.now();
    this.#latest = readings;
    this.#history = this.#history.filter((point) => at - point.at <= SPAN_MS);
    if (areKnown) this.#history.push({ at, values: readings.map(([, , value]) => value) });
  }

  /** @param {string} title */
  draw(title) {
    const top = ceiling(Math.max(1, ...this.#history.flatMap((point) => point.values)));
    const now = this.#history.at(-1)?.at ?? 0;
    // While there is little history it gets more room, so that the page is of use at once.
    const span = [30_000, 60_000].find((span) => now - (this.#history[0]?.at ?? 0) <= span) ?? SPAN_MS;
    const lines = this.#latest.map(([, colour], index) => {
      const steps = this.#history.map(({ at, values }, step) => {
        const pen = step > 0 && at - this.#history[step - 1].at < GAP_MS ? "L" : "M";
        return `${pen}${(100 - ((now - at) / span) * 100).toFixed(2)} ${(100 - (values[index] / top) * 100).toFixed(2)}h0`;
      });
      return svg("path", { class: `line ${colour}`, d: steps.join("") });
    });
    const legend = this.#latest.map(([name, colour, value]) =>
      html(
        "div",
        { class: colour },
        html("dt", {}, name),
        html("dd", {}, this.#history.length ? brief(value) : "–"),
      ),
    );
    const grid = svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" });
    return html(
      "figure",
      { class: "chart" },
      html("figcaption", {}, html("h2", {}, title), html("dl", {}, ...legend)),
      html("div", { class: "y" }, ...[top, top / 2, 0].map((value) => html("span", {}, brief(value)))),
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
        grid,
        ...lines.reverse(),
      ),
      html("div", { class: "x" }, html("span", {}, `${span / 1000} s ago`), html("span", {}, "now")),
    );
  }
}

/** The next round number whose half is round too. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
