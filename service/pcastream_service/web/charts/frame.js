// What every chart has: scales, a grid and the axes' titles. A chart is drawn at the width of its box.

import { svg } from "../dom.js";
import { short } from "../format.js";

export const HEIGHT = 300, TOP = 10, BOTTOM = 260, LEFT = 62;

export const extent = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

// A scale maps a value to a place. It has `ticks`, and the `format` of their labels.
export function linear([low, high], from, to, mostTicks = 6) {
  const span = high - low || 1;
  const scale = (value) => from + ((value - low) / span) * (to - from);
  const power = 10 ** Math.floor(Math.log10(span / mostTicks));
  const step = power * [1, 2, 5, 10].find((multiple) => span / (power * multiple) <= mostTicks);
  const first = Math.ceil(low / step);
  const ticks = Array.from({ length: Math.floor((low + span) / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
  return Object.assign(scale, { ticks, format: short });
}

// Values below `low` sit at its edge.
export function logarithmic([low, high], from, to) {
  const along = linear([Math.log10(low), Math.log10(high)], from, to);
  const ticks = [...new Set(along.ticks.map(Math.round))].map((power) => 10 ** power).filter((tick) => tick >= low && tick <= high);
  const format = (tick) => (tick >= 1e6 || tick < 1e-4 ? tick.toExponential(0) : short(tick));
  return Object.assign((value) => along(Math.log10(Math.max(low, value))), { ticks, format });
}

export function frame(box, right, x, y, titles, label) {
  const middle = (TOP + BOTTOM) / 2;
  const chart = svg("svg", { viewBox: `0 0 ${box.clientWidth} ${HEIGHT}`, role: "img", "aria-label": label });
  for (const tick of y.ticks) {
    chart.append(svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(tick), y2: y(tick) }));
    chart.append(svg("text", { x: LEFT - 5, y: y(tick) + 4, "text-anchor": "end" }, y.format(tick)));
  }
  for (const tick of x.ticks) chart.append(svg("text", { x: x(tick), y: BOTTOM + 16, "text-anchor": "middle" }, x.format(tick)));
  chart.append(svg("text", { x: (LEFT + right) / 2, y: HEIGHT - 4, "text-anchor": "middle" }, titles[0]));
  chart.append(svg("text", { transform: `translate(11 ${middle}) rotate(-90)`, "text-anchor": "middle" }, titles[1]));
  box.replaceChildren(chart);
  return chart;
}

// The pointer and the arrow keys both pick one of the `points`, each with `cx`, `cy` and `about`.
export function describeOnHover(chart, points, onDescribe) {
  const ring = chart.appendChild(svg("circle", { class: "ring", r: 0 })), placed = [...points].sort((a, b) => a.cx - b.cx);
  let current = -1;
  const describe = (index) => {
    if (!placed[index]) return;
    const { cx, cy, about } = placed[(current = index)];
    for (const [name, value] of Object.entries({ cx, cy, r: 6 })) ring.setAttribute(name, value);
    onDescribe(about);
  };
  chart.setAttribute("tabindex", 0);
  chart.onpointermove = chart.onpointerdown = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
    const distances = placed.map(({ cx, cy }) => Math.hypot(cx - at.x, cy - at.y));
    describe(distances.indexOf(extent(distances)[0]));
  };
  chart.onkeydown = (event) => {
    if (event.key === "ArrowRight" || event.key === "ArrowLeft") describe(current + (event.key === "ArrowRight" ? 1 : -1));
  };
}
