// The score plot.

import { svg } from "../dom.js";
import { some } from "../format.js";
import { BOTTOM, LEFT, TOP, describeOnHover, extent, frame, linear } from "./frame.js";

const MOST_NAMES = 12, LONGEST_NAME = 20, LETTER = 6.2, LINE = 12;

function padded(values) {
  const [low, high] = values.length ? extent(values) : [0, 0];
  const margin = (high - low) * 0.05 || Math.abs(low) * 0.1 || 1;
  return [low - margin, high + margin];
}

// The outermost points get their names, wherever one fits without covering another.
function writeNames(chart, points, right) {
  const [middleX, middleY] = ["cx", "cy"].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
  const reach = ({ cx, cy }) => Math.hypot((cx - middleX) / (right - LEFT), (cy - middleY) / (BOTTOM - TOP));
  const taken = [];
  for (const { cx, cy, name } of points.filter(({ name }) => name).sort((a, b) => reach(b) - reach(a)).slice(0, MOST_NAMES)) {
    const text = name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME - 1)}…` : name, width = LETTER * text.length;
    const x = Math.max(LEFT, Math.min(cx - width / 2, right + 12 - width)), y = cy - 7;
    if (taken.some((other) => Math.abs(other.y - y) < LINE && x < other.x + other.width && other.x < x + width)) continue;
    taken.push({ x, y, width });
    chart.append(svg("text", { class: "name", x: x + width / 2, y, "text-anchor": "middle" }, text));
  }
}

// A point has `at`, `about`, perhaps a `name`, and either a `colour` or `isNew`. One that is `hidden` still sets the scales.
export function drawScatter(box, points, titles, onDescribe) {
  const right = box.clientWidth - 14, [across, up] = [0, 1].map((axis) => padded(points.map(({ at }) => at[axis])));
  const x = linear(across, LEFT, right), y = linear(up, BOTTOM, TOP);
  const chart = frame(box, right, x, y, titles, `Scores of ${some(points.length, "row")}. Arrow keys step through them.`);
  const placed = points.filter(({ hidden }) => !hidden).map((point) => ({ ...point, cx: x(point.at[0]), cy: y(point.at[1]) }));
  const r = points.length < 500 ? 3.5 : 2.4, size = placed.filter(({ isNew }) => isNew).length < 50 ? 8 : 3.5;
  for (const { cx, cy, colour, isNew } of placed) {
    const diamond = { class: "new", d: `M${cx} ${cy - size}l${size} ${size} ${-size} ${size} ${-size} ${-size}z` };
    chart.append(isNew ? svg("path", diamond) : svg("circle", { class: "dot", cx, cy, r, fill: colour }));
  }
  writeNames(chart, placed, right);
  describeOnHover(chart, placed, onDescribe);
}
