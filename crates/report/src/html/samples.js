// The samples of one series: in the order taken, where drift and outliers show, or by replica.
"use strict";

/** @typedef {{x: number, value: number, sample: Sample}} Point `x` is a share of the width. */

const picker = element(HTMLSelectElement, "#series");
const finder = element(HTMLInputElement, "#find");
const plot = element(SVGElement, "#plot");
const readout = element(HTMLOutputElement, "#readout");
const FRAME = { height: 280, top: 14, right: 14, bottom: 32 };
/** A browser takes seconds to lay out a menu of thousands. */
const MOST_OPTIONS = 200;
const COLOURS = 10;
/**
 * Corners round a centre. With the colours they tell 70 arms apart; the first is a circle.
 * @type {number[][]}
 */
const SHAPES = [
  [],
  [0, -1.3, 1.2, 0.9, -1.2, 0.9],
  [-0.9, -0.9, 0.9, -0.9, 0.9, 0.9, -0.9, 0.9],
  [0, -1.3, 1.3, 0, 0, 1.3, -1.3, 0],
  [0, 1.3, -1.2, -0.9, 1.2, -0.9],
  [0, -1.5, 0.4, -0.4, 1.5, 0, 0.4, 0.4, 0, 1.5, -0.4, 0.4, -1.5, 0, -0.4, -0.4],
  [-1.1, -1.1, 1.1, 1.1, 1.1, -1.1, -1.1, 1.1],
];
const plotsByLabel = new Map(data.plots.map((it) => [it.label, it]));
const firstPlot = data.plots.find((it) => it.samples.length) ?? data.plots[0];
const chosenPlot = () => plotsByLabel.get(chosen("series")) ?? firstPlot;

/** The points in view from left to right, where they are, and the one that is read out. */
let drawn = { points: /** @type {Point[]} */ ([]), place: (/** @type {Point} */ _) => [0, 0], at: -1 };

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes, text = "", within = plot) {
  const made = within.appendChild(document.createElementNS(plot.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, `${value}`);
  made.textContent = text;
  return made;
}

/** An arm's mark, as a path from its centre. @param {number} arm @param {number} r */
function mark(arm, r) {
  const corners = SHAPES[arm % SHAPES.length];
  if (!corners.length) return `m${-r} 0a${r} ${r} 0 1 1 ${2 * r} 0a${r} ${r} 0 1 1 ${-2 * r} 0`;
  return `m${corners.map((it, i) => ((it - (corners[i - 2] ?? 0)) * r).toFixed(2)).join(" ")}z`;
}

/**
 * A round step that cuts `span` into at most `most` parts.
 * @param {number} span
 * @param {number} most
 */
function roundStep(span, most) {
  const power = 10 ** Math.floor(Math.log10(span / most));
  return [1, 2, 5, 10].map((n) => n * power).find((step) => step >= span / most) ?? 10 * power;
}

/** @param {Point[]} points @param {(point: Point) => number} key */
function grouped(points, key) {
  /** @type {Map<number, Point[]>} */
  const groups = new Map();
  for (const point of points) groups.get(key(point))?.push(point) ?? groups.set(key(point), [point]);
  return new Map([...groups].sort(([a], [b]) => a - b));
}

/** @param {Point[]} points */
const valuesOf = (points) => Float64Array.from(points, (point) => point.value).sort();

/**
 * The values that the axis covers. One stall would flatten all the rest, so unless the whole range
 * is asked for, it ends where the samples lie far outside the quartiles of their own group.
 * @param {Point[][]} groups
 */
function valueRange(groups) {
  let [low, high] = [Infinity, -Infinity];
  for (const sorted of groups.map(valuesOf)) {
    const [first, third] = [0.25, 0.75].map((q) => sorted[Math.round(q * (sorted.length - 1))]);
    const reach = chosen("whole") || first === third ? Infinity : 6 * (third - first);
    const near = sorted.filter((value) => value >= first - reach && value <= third + reach);
    [low, high] = [Math.min(low, near[0]), Math.max(high, near[near.length - 1])];
  }
  return [low, high];
}

/**
 * @param {number} low
 * @param {number} high
 * @param {boolean} areCounts
 * @returns {[value: number, label: string][]}
 */
function valueTicks(low, high, areCounts) {
  const step = Math.max(areCounts ? 1 : 0, roundStep(high - low, 6));
  const decimals = Math.min(20, Math.max(0, -Math.floor(Math.log10(step))));
  const values = Array.from({ length: 8 }, (_, i) => (Math.ceil(low / step) + i) * step);
  return values.filter((value) => value <= high).map((value) => [value, value.toFixed(decimals)]);
}

/** @param {Plot} series @param {boolean} byReplica @returns {Point[]} */
function pointsOf({ samples, scale }, byReplica) {
  const points = samples.map((sample, i) => ({ x: (i + 0.5) / samples.length, value: sample[2] * scale, sample }));
  if (!byReplica) return points;
  const replicas = [...grouped(points, (it) => it.sample[3]).values()];
  return replicas.flatMap((own, slot) =>
    own.map((it, i) => ({ ...it, x: (slot + 0.12 + (0.76 * (i + 0.5)) / own.length) / replicas.length })));
}

/** @param {Point[]} points @param {(share: number) => number} x */
function drawRounds(points, x) {
  const step = Math.max(1, roundStep(points[points.length - 1].sample[1] + 1, Math.max(1, (x(1) - x(0)) / 70)));
  points.forEach(({ x: share, sample: [, round] }, i) => {
    if (round % step === 0 && round !== points[i - 1]?.sample[1]) {
      shape("text", { x: x(share), y: FRAME.height - 10, "text-anchor": "middle" }, `${round}`);
    }
  });
}

/**
 * A column for each replica, with a line at each arm's median in it.
 * @param {Point[]} points
 * @param {(share: number) => number} x
 * @param {(value: number) => number} y
 */
function drawReplicas(points, x, y) {
  const replicas = [...grouped(points, (it) => it.sample[3])];
  const width = (x(1) - x(0)) / replicas.length;
  const height = FRAME.height - FRAME.top - FRAME.bottom;
  replicas.forEach(([replica, own], slot) => {
    const left = x(slot / replicas.length);
    if (slot % 2 === 0) plot.prepend(shape("rect", { class: "stripe", x: left, y: FRAME.top, width, height }));
    if (slot % Math.ceil(26 / width) === 0) {
      shape("text", { x: left + width / 2, y: FRAME.height - 10, "text-anchor": "middle" }, `${replica}`);
    }
    for (const [arm, theirs] of grouped(own, (it) => it.sample[0])) {
      const values = valuesOf(theirs);
      const median = (values[values.length >> 1] + values[(values.length - 1) >> 1]) / 2;
      shape("path", { class: `median arm${arm % COLOURS}`, d: `M${left + 0.06 * width} ${y(median)}h${0.88 * width}` });
    }
  });
}

/** @param {number[]} arms */
function drawLegend(arms) {
  element(HTMLElement, "#legend").replaceChildren(...arms.map((arm) => {
    const icon = /** @type {SVGElement} */ (shape("svg", { width: 14, height: 14, "aria-hidden": "true" }));
    shape("path", { class: `dots arm${arm % COLOURS}`, d: `M7 7${mark(arm, 4.5)}` }, "", icon);
    return make("span", "", icon, data.arms[arm]);
  }));
}

/**
 * One path for each arm, since an element for each sample would not scale.
 * @param {Map<number, Point[]>} byArm
 * @param {(point: Point) => boolean} isOutside
 */
function drawMarks(byArm, isOutside) {
  const all = drawn.points.length;
  const radius = Math.max(1.2, Math.min(3.5, 45 / Math.sqrt(all)));
  // Among very many samples, those that would cover each other share one mark.
  const grain = all > 20000 ? 2 * radius : 0.25;
  /** @param {Point} point */
  const moveTo = (point) => `M${drawn.place(point).map((it) => Math.round(it / grain) * grain).join(" ")}`;
  for (const [arm, points] of byArm) {
    for (const far of [false, true]) {
      const places = new Set(points.filter((it) => isOutside(it) === far).map(moveTo));
      const outline = mark(arm, far ? 3.5 : radius);
      const d = Array.from(places, (place) => place + outline).join("");
      shape("path", { class: `dots arm${arm % COLOURS}${far ? " far" : ""}`, d });
    }
  }
}

/** Draws the chosen series, and returns the words that go under it. @param {Plot} series */
function drawSeries(series) {
  const { samples, unit } = series;
  const byReplica = samples[0][3] > 0 && chosen("by") !== "time";
  const points = pointsOf(series, byReplica);
  const byArm = grouped(points, (it) => it.sample[0]);
  // A replica that is far from the others is what the reader has come to see.
  const groups = [...byArm.values()];
  const middles = groups.flatMap((own) => [...grouped(own, (it) => it.sample[3]).values()]).map((own) =>
    [own.sort((a, b) => a.value - b.value)[own.length >> 1]]);
  const [least, most] = valueRange([...groups, ...middles]);
  const areCounts = points.every((it) => Number.isInteger(it.value));
  const room = (most - least) * 0.06 || (areCounts ? 1 : Math.abs(most) * 0.01);
  const [low, high] = [least - room, most + room];
  const ticks = valueTicks(low, high, areCounts).map(([value, label]) =>
    ({ value, text: shape("text", { "text-anchor": "end" }, unit.length > 3 ? label : `${label} ${unit}`) }));
  const left = 16 + Math.max(48, ...ticks.map(({ text }) => text.getBoundingClientRect().width));
  const width = Math.max(plot.getBoundingClientRect().width, left + 100);
  plot.setAttribute("viewBox", `0 0 ${width} ${FRAME.height}`);
  /** @param {number} share */
  const x = (share) => left + share * (width - FRAME.right - left);
  /** @param {number} value */
  const y = (value) =>
    FRAME.top + Math.min(1, Math.max(0, (high - value) / (high - low))) * (FRAME.height - FRAME.top - FRAME.bottom);
  for (const { value, text } of ticks) {
    shape("path", { class: "rule", d: `M${x(0)} ${y(value)}H${x(1)}` });
    text.setAttribute("transform", `translate(${left - 8} ${y(value) + 4})`);
  }
  shape("text", { x: left - 10, y: FRAME.height - 10, "text-anchor": "end" }, byReplica ? data.replica : "round");
  if (byReplica) drawReplicas(points, x, y);
  else drawRounds(points, x);
  drawn = { points, place: (point) => [x(point.x), y(point.value)], at: -1 };
  /** @param {Point} point */
  const isOutside = ({ value }) => value < low || value > high;
  drawMarks(byArm, isOutside);
  drawLegend(data.order.filter((arm) => byArm.has(arm)));
  const order = byReplica ? `by ${data.replica}. A line is an arm's median in one ${data.replica}` : "in the order taken";
  const beyond = points.filter(isOutside).length;
  return `${counted(samples.length)} samples${unit && ` in ${unit}`}, ${order}.` +
    (beyond ? ` A hollow mark lies beyond the axis (${beyond} here); it counts like any other.` : "");
}

function draw() {
  const series = chosenPlot();
  const isUnknown = chosen("series") && chosen("series") !== series.label;
  plot.replaceChildren();
  // With no view box, text is measured at its own size.
  plot.removeAttribute("viewBox");
  plot.toggleAttribute("hidden", !series.samples.length);
  drawLegend([]);
  readout.textContent = "";
  element(HTMLElement, "#plotted").textContent = series.label;
  element(HTMLElement, "#by").hidden = !series.samples[0]?.[3];
  element(HTMLElement, "#caption").textContent =
    (isUnknown ? `This report has no “${chosen("series")}”. ` : "") +
    (series.samples.length ? drawSeries(series) : "Nothing of this was timed.");
}

/** Rings a point and says what it is. @param {number} at */
function readOut(at) {
  const point = drawn.points[at];
  if (!point) return;
  drawn.at = at;
  const [[arm, round, , replica], [cx, cy]] = [point.sample, drawn.place(point)];
  const value = Number.isInteger(point.value) ? point.value : Number(point.value.toPrecision(7));
  const text = `${data.arms[arm]}: ${value} ${chosenPlot().unit}`.trimEnd();
  readout.textContent = `${text}, round ${round}${replica ? `, ${data.replica} ${replica}` : ""}`;
  plot.querySelector(".ring")?.remove();
  shape("title", {}, readout.textContent, /** @type {SVGElement} */ (shape("circle", { class: "ring", cx, cy, r: 7 })));
}

/** @param {PointerEvent} event */
function readNearest(event) {
  const box = plot.getBoundingClientRect();
  let [nearest, least] = [-1, Infinity];
  drawn.points.forEach((point, at) => {
    const [x, y] = drawn.place(point);
    const distance = Math.hypot(box.left + x - event.clientX, box.top + y - event.clientY);
    if (distance < least) [nearest, least] = [at, distance];
  });
  if (nearest !== drawn.at) readOut(nearest);
}

function listSeries() {
  const [matches, current] = [matcher(finder.value), chosenPlot()];
  const found = data.plots.filter((it) => matches(it.label.toLowerCase()));
  const listed = found.slice(0, MOST_OPTIONS);
  if (!listed.includes(current)) listed.unshift(current);
  picker.replaceChildren(...listed.map((it) => new Option(it.label, it.label, it === current, it === current)));
  if (found.length > MOST_OPTIONS) {
    picker.add(Object.assign(new Option(`and ${counted(found.length - MOST_OPTIONS)} more`), { disabled: true }));
  }
  return found;
}

element(HTMLOptionElement, "#by option").text = `by ${data.replica}`;
finder.hidden = data.plots.length <= MOST_OPTIONS;
finder.addEventListener("input", () => {
  const [first] = listSeries();
  if (first) choose({ series: first.label });
});
plot.addEventListener("pointermove", readNearest);
plot.addEventListener("pointerdown", readNearest);
plot.addEventListener("keydown", (event) => {
  const to = { ArrowRight: drawn.at + 1, ArrowLeft: drawn.at - 1, Home: 0, End: drawn.points.length - 1 }[event.key];
  if (to === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  readOut(to);
});
addEventListener("resize", draw);
view(["series"], listSeries);
view(["series", "whole", "by"], draw);
