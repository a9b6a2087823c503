// A chart of a few lines over a day or a week.

import { el, render } from "./dom.js";
import { number, time } from "./format.js";

/** @import { Sample, Trend } from "./types.js" */

/**
 * @typedef {object} Series
 * @property {string} title
 * @property {string} colour The name of a colour in base.css.
 * @property {(sample: Sample) => number | null} value Null where the cluster has no such thing.
 *
 * @typedef {{ x: (moment: number) => number, y: (value: number) => number }} Scales
 */

const HEIGHT = 190;
const MARGIN = { top: 8, right: 8, bottom: 22, left: 52 };
const HOUR_MS = 3_600_000;
const GRID_STEPS = 4;

/**
 * @param {HTMLElement} part
 * @param {Trend} trend
 * @param {Series[]} allSeries
 * @param {"%" | ""} unit
 */
export function showChart(part, trend, allSeries, unit) {
  const { samples } = trend;
  const width = part.clientWidth;

  render(part, [samples, trend.from, width], () => {
    const latest = samples.at(-1);
    if (!latest) return [el("p", { class: "quiet" }, "Nothing has been recorded in this period.")];

    const series = allSeries.filter(({ value }) =>
      samples.some((sample) => value(sample) !== null),
    );
    const values = series.flatMap(({ value }) => samples.map((sample) => value(sample) ?? 0));
    const top = unit === "%" ? 100 : roundUp(Math.max(0, ...values));
    const scales = makeScales(trend, width, top);

    const picture = svg("svg", {
      height: HEIGHT,
      role: "img",
      "aria-label": series.map(({ title }) => title).join(", "),
    });
    picture.append(...valueAxis(scales, width, top, unit), ...timeAxis(scales, trend, width));
    picture.append(...series.map((one) => curve(scales, trend, one)));

    // The legend gives the values under the pointer, or else the latest.
    const legend = el("p", { class: "legend" });
    const showValues = (/** @type {Sample} */ sample) =>
      legend.replaceChildren(...readings(sample, series, unit));
    picture.addEventListener("pointermove", (event) => {
      const x = event.clientX - picture.getBoundingClientRect().left;
      const distance = (/** @type {Sample} */ sample) =>
        Math.abs(scales.x(Date.parse(sample.at)) - x);
      showValues(
        samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best)),
      );
    });
    picture.addEventListener("pointerleave", () => showValues(latest));
    showValues(latest);

    return [picture, legend];
  });
}

/**
 * @param {Trend} trend
 * @param {number} width
 * @param {number} top
 * @returns {Scales}
 */
function makeScales(trend, width, top) {
  const from = Date.parse(trend.from);
  const span = Date.parse(trend.to) - from;

  return {
    x: (moment) => MARGIN.left + ((moment - from) / span) * (width - MARGIN.left - MARGIN.right),
    y: (value) => MARGIN.top + (1 - value / top) * (HEIGHT - MARGIN.top - MARGIN.bottom),
  };
}

/**
 * The least top of the axis that holds this value and puts the grid on round, whole numbers.
 * @param {number} value
 */
function roundUp(value) {
  const step = Math.max(1, value / GRID_STEPS);
  const power = 10 ** Math.floor(Math.log10(step));
  return GRID_STEPS * power * ([1, 2, 5].find((factor) => factor * power >= step) ?? 10);
}

/**
 * @param {Scales} scales
 * @param {number} width
 * @param {number} top
 * @param {string} unit
 */
function valueAxis(scales, width, top, unit) {
  const values = Array.from({ length: GRID_STEPS + 1 }, (_, step) => (top * step) / GRID_STEPS);

  return values.flatMap((value) => {
    const y = scales.y(value);
    return [
      svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y, y2: y }),
      svg("text", { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, number(value) + unit),
    ];
  });
}

/**
 * Labels every sixth hour of a day, or each midnight of a week, in local time.
 * @param {Scales} scales
 * @param {Trend} trend
 * @param {number} width
 */
function timeAxis(scales, trend, width) {
  const to = Date.parse(trend.to);
  const moment = new Date(trend.from);
  const isWeek = to - moment.getTime() > 48 * HOUR_MS;
  const format = new Intl.DateTimeFormat(
    undefined,
    isWeek ? { weekday: "short" } : { timeStyle: "short" },
  );

  const labels = [];
  moment.setHours(0, 0, 0, 0);
  while (moment.getTime() <= to) {
    const x = scales.x(moment.getTime());
    if (x >= MARGIN.left && x <= width - 30) {
      labels.push(svg("line", { x1: x, x2: x, y1: MARGIN.top, y2: HEIGHT - MARGIN.bottom + 4 }));
      labels.push(
        svg("text", { x, y: HEIGHT - 4, "text-anchor": "middle" }, format.format(moment)),
      );
    }
    moment.setHours(moment.getHours() + (isWeek ? 24 : 6));
  }
  return labels;
}

/**
 * The line breaks where samples are missing, since nothing is known about that time.
 * @param {Scales} scales
 * @param {Trend} trend
 * @param {Series} series
 */
function curve(scales, trend, { colour, value }) {
  let previous = -Infinity;
  let path = "";

  for (const sample of trend.samples) {
    const amount = value(sample);
    if (amount === null) continue;

    const moment = Date.parse(sample.at);
    const point = `${scales.x(moment).toFixed(1)} ${scales.y(amount).toFixed(1)}`;
    const follows = moment - previous <= trend.interval_seconds * 1000;

    // "h0" makes a sample that stands alone show as a dot.
    path += follows ? `L${point}` : `M${point}h0`;
    previous = moment;
  }
  return svg("path", { d: path, stroke: `var(--${colour})` });
}

/**
 * @param {Sample} sample
 * @param {Series[]} series
 * @param {string} unit
 */
function readings(sample, series, unit) {
  const entries = series.map(({ title, colour, value }) => {
    const swatch = el("span", { class: "swatch" });
    swatch.style.background = `var(--${colour})`;

    const amount = value(sample);
    return el(
      "span",
      { class: "state" },
      swatch,
      `${title} ${amount === null ? "–" : number(Math.round(amount)) + unit}`,
    );
  });
  return [...entries, el("span", {}, time(sample.at))];
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} attributes
 */
function svg(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}
