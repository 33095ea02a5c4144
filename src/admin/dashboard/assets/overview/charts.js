// The rate charts. The broker renders them, in the size and the colors from the style sheet.

import { getJson } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { capitalize, formatByteRate, formatRate } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { themeEvents } from "../lib/theme.js";
import { card } from "../lib/widgets.js";

/** @import { Chart } from "../types.js" */

const HEIGHT = 140;
const KINDS = {
  messages: { title: "Messages", format: formatRate },
  bytes: { title: "Network", format: formatByteRate },
  drops: { title: "Drops", format: formatRate },
};

/**
 * @param {HTMLElement} region
 * @param {AbortSignal} signal
 */
export function showCharts(region, signal) {
  // Placeholder cards reserve the layout, and determine the width of the first request.
  const blank = () => h("img", { alt: "", height: HEIGHT });
  patch(region, ...Object.values(KINDS).map(({ title }) => card(title, h("ul", { class: "legend" }), blank())));
  let width = 0;
  const measureWidth = () => Math.min(Math.max(region.querySelector("img")?.clientWidth ?? width, 160), 2000);

  const redraw = poll(region, signal, async (signal) => {
    width = measureWidth();
    /** @type {Chart[]} */
    const charts = await getJson("charts", { width, height: HEIGHT, ...getColors(region) }, signal);
    patch(region, ...charts.map(chartCard));
  });
  themeEvents.addEventListener("change", redraw, { signal });
  addEventListener("resize", () => measureWidth() !== width && redraw(), { signal });
}

/** @param {HTMLElement} region */
function getColors(region) {
  const style = getComputedStyle(region);
  const names = ["labels", "received", "sent", "dropped"];
  return Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
}

/** @param {Chart} chart */
function chartCard({ name, svg, series }) {
  const { title, format } = KINDS[name];
  const legendItems = series.map(({ name, latest }) =>
    h("li", { class: name }, capitalize(name), " ", h("strong", {}, format(latest))),
  );
  const alt = series.map(({ name, peak }) => `${capitalize(name)} peaked at ${format(peak)}.`).join(" ");
  // As an image, SVG can run nothing and load nothing.
  const src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  return card(title, h("ul", { class: "legend" }, ...legendItems), h("img", { src, alt, title: alt, height: HEIGHT }));
}
