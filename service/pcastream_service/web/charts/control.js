// A control chart: a statistic in row order, against its limit.

import { svg } from "../dom.js";
import { counted, short } from "../format.js";
import { BOTTOM, LEFT, TOP, describeOnHover, extent, frame, linear, logarithmic } from "./frame.js";

const WIDEST_LINEAR = 20; // times the limit, beyond which the limit would lie on the axis

// A point has `row`, `value` and `about`. `limit` may be null.
export function drawControl(box, points, limit, title, onDescribe) {
  const right = box.clientWidth - 20, [first, last] = extent(points.map(({ row }) => row));
  const top = 1.1 * extent([limit ?? 0, ...points.map(({ value }) => value)])[1];
  const x = linear([first - 0.5, last + 0.5], LEFT, right, 5), isSteep = limit > 0 && top > WIDEST_LINEAR * limit;
  Object.assign(x, { ticks: x.ticks.filter(Number.isInteger), format: counted });
  const y = isSteep ? logarithmic([limit / WIDEST_LINEAR, top], BOTTOM, TOP) : linear([0, top], BOTTOM, TOP);
  const chart = frame(box, right, x, y, ["Row", title], `${title} in row order. Arrow keys step through the rows.`);
  const placed = points.map((point) => ({ ...point, cx: x(point.row), cy: y(point.value) }));
  chart.append(svg("polyline", { class: "trace", points: placed.map(({ cx, cy }) => `${cx},${cy}`).join(" ") }));
  for (const { cx, cy, value } of placed) {
    const isPast = limit !== null && value > limit;
    if (isPast || points.length < 100) chart.append(svg("circle", { class: isPast ? "past" : "within", cx, cy, r: points.length < 100 ? 3.5 : 1.8 }));
  }
  if (limit !== null) {
    chart.append(svg("line", { class: "limit", x1: LEFT, x2: right, y1: y(limit), y2: y(limit) }));
    chart.append(svg("text", { class: "name", x: LEFT + 4, y: y(limit) - 5 }, `limit ${short(limit)}`));
  }
  describeOnHover(chart, placed, onDescribe);
}
