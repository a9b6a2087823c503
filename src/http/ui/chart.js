// A chart of a few lines over an hour, a day or a week. Each line goes through the extremes of each
// interval at the times at which they were seen, so that no outage is too short to show.

import { el, render } from "./dom.js";
import { number, time } from "./format.js";

/** @import { Sample, Trend } from "./types.js" */

/**
 * @typedef {object} Series
 * @property {string} title
 * @property {string} measure Its name among a sample's extremes.
 * @property {string} colour The name of a colour in base.css.
 * @property {(sample: Sample) => number | null} value Null where the cluster has no such thing.
 *
 * @typedef {{ moment: number, value: number, follows: boolean }} Point
 *   `follows` is false after a time of which nothing is known.
 * @typedef {Series & { points: Point[] }} Line
 * @typedef {{ x: (moment: number) => number, y: (value: number) => number }} Scales
 */

const HEIGHT = 190;
const MARGIN = { top: 8, right: 8, bottom: 22, left: 52 };
const HOUR_MS = 3_600_000;
const GRID_STEPS = 4;
/** The legend gives the highest value within so many pixels of the pointer. */
const POINTER_REACH = 4;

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
    const lines = allSeries
      .map((series) => ({ ...series, points: pointsOf(trend, series) }))
      .filter(({ points }) => points.length > 0);
    if (lines.length === 0)
      return [el("p", { class: "quiet" }, "Nothing has been recorded in this period.")];

    const peaks = lines.map(({ points }) => highest(points));
    const top = unit === "%" ? 100 : roundUp(highest(peaks).value);
    const scales = makeScales(trend, width, top);

    const picture = svg("svg", {
      height: HEIGHT,
      role: "img",
      "aria-label": lines.map(({ title }) => title).join(", "),
    });
    picture.append(...valueAxis(scales, width, top, unit), ...timeAxis(scales, trend, width));
    picture.append(...lines.map((line) => curve(scales, line)));

    // The legend gives the values under the pointer, or else the latest.
    const legend = el("p", { class: "legend" });
    const showValuesAt = (/** @type {number} */ x) =>
      legend.replaceChildren(...readings(lines, (points) => pointNear(points, scales, x), unit));
    const showLatest = () =>
      legend.replaceChildren(
        ...readings(lines, (points) => points.reduce((_, next) => next), unit),
      );
    picture.addEventListener("pointermove", (event) =>
      showValuesAt(event.clientX - picture.getBoundingClientRect().left),
    );
    picture.addEventListener("pointerleave", showLatest);
    showLatest();

    return [picture, legend, unit === "" ? worst(lines) : null];
  });
}

/**
 * @param {Trend} trend
 * @param {Series} series
 * @returns {Point[]}
 */
function pointsOf({ samples, interval_seconds: interval }, { measure, value }) {
  let previous = -Infinity;

  return samples.flatMap((sample) => {
    const last = value(sample);
    if (last === null) return [];

    const follows = Date.parse(sample.at) - previous <= interval * 1000;
    previous = Date.parse(sample.at);

    const extremes = (sample.extremes ?? []).filter((extreme) => extreme.measure === measure);
    return [...extremes, { at: sample.read_at ?? sample.at, value: last }].map((seen, index) => ({
      moment: Date.parse(seen.at),
      value: seen.value,
      follows: follows || index > 0,
    }));
  });
}

/**
 * Of equal ones, the first.
 * @param {Point[]} points At least one.
 */
function highest(points) {
  return points.reduce((best, point) => (point.value > best.value ? point : best));
}

/**
 * A week has several points to a pixel, and the nearest would seldom be the peak that is drawn there.
 * @param {Point[]} points
 * @param {Scales} scales
 * @param {number} x
 */
function pointNear(points, scales, x) {
  const distance = (/** @type {Point} */ point) => Math.abs(scales.x(point.moment) - x);
  const nearest = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  return highest([nearest, ...points.filter((point) => distance(point) <= POINTER_REACH)]);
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
 * Labels each quarter of an hour, every sixth hour of a day, or each midnight of a week, in local time.
 * @param {Scales} scales
 * @param {Trend} trend
 * @param {number} width
 */
function timeAxis(scales, trend, width) {
  const to = Date.parse(trend.to);
  const moment = new Date(trend.from);
  const isWeek = to - moment.getTime() > 48 * HOUR_MS;
  const isHour = to - moment.getTime() < 2 * HOUR_MS;
  const format = new Intl.DateTimeFormat(
    undefined,
    isWeek ? { weekday: "short" } : { timeStyle: "short" },
  );

  const labels = [];
  moment.setMinutes(0, 0, 0);
  if (!isHour) moment.setHours(0);
  while (moment.getTime() <= to) {
    const x = scales.x(moment.getTime());
    if (x >= MARGIN.left && x <= width - 30) {
      labels.push(svg("line", { x1: x, x2: x, y1: MARGIN.top, y2: HEIGHT - MARGIN.bottom + 4 }));
      labels.push(
        svg("text", { x, y: HEIGHT - 4, "text-anchor": "middle" }, format.format(moment)),
      );
    }
    if (isHour) {
      moment.setTime(moment.getTime() + HOUR_MS / 4);
    } else {
      moment.setHours(moment.getHours() + (isWeek ? 24 : 6));
    }
  }
  return labels;
}

/**
 * @param {Scales} scales
 * @param {Line} line
 */
function curve(scales, { colour, points }) {
  const steps = points.map(({ moment, value, follows }) => {
    const point = `${scales.x(moment).toFixed(1)} ${scales.y(value).toFixed(1)}`;

    // "h0" makes a point that stands alone show as a dot.
    return follows ? `L${point}` : `M${point}h0`;
  });
  return svg("path", { d: steps.join(""), stroke: `var(--${colour})` });
}

/**
 * @param {Line[]} lines
 * @param {(points: Point[]) => Point} choose
 * @param {string} unit
 */
function readings(lines, choose, unit) {
  const entries = lines.map(({ title, colour, points }) => {
    const swatch = el("span", { class: "swatch" });
    swatch.style.background = `var(--${colour})`;

    const amount = number(Math.round(choose(points).value));
    return el("span", { class: "state" }, swatch, `${title} ${amount}${unit}`);
  });

  const { moment } = highest(lines.map(({ points }) => choose(points)));
  return [...entries, el("span", {}, time(moment))];
}

/**
 * The peak of each line that is not level.
 * @param {Line[]} lines
 */
function worst(lines) {
  const peaks = lines.map(({ title, points }) => {
    const { value, moment } = highest(points);
    if (points.every((point) => point.value === value)) return null;
    return el("span", {}, `Most ${title.toLowerCase()}: ${number(value)} (${time(moment)})`);
  });
  return el("p", { class: "legend worst" }, ...peaks);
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
