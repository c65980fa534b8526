// The scree: a bar for each component, and the running share.

import { svg } from "../dom.js";
import { percent, short } from "../format.js";
import { BOTTOM, LEFT, TOP, frame, linear, logarithmic } from "./frame.js";

const MOST_EVEN_BARS = 40;

// With `onPick`, a click on a bar calls it with that number of components.
export function drawScree(box, scree, onPick) {
  // Past the number of rows, components have no variance.
  const count = Math.min(scree.pve.length, Math.max(scree.k, scree.n ?? Infinity)), right = box.clientWidth - 40;
  // A logarithmic axis gives the leading components room.
  const x = (count > MOST_EVEN_BARS ? logarithmic : linear)([0.5, count + 0.5], LEFT, right);
  x.ticks = x.ticks.filter(Number.isInteger);
  const y = linear([0, scree.pve[0] * 1.03], BOTTOM, TOP), running = linear([0, 1], BOTTOM, TOP);
  y.format = (share) => `${short(100 * share)}%`;
  const titles = ["Component (the line is the running share)", "Share of variance"];
  const label = `Scree: the first ${scree.k} of ${count} components explain ${percent(scree.cumulative[scree.k - 1])}`;
  const chart = frame(box, right, x, y, titles, label);
  for (const tick of [0, 0.5, 1]) chart.append(svg("text", { x: right + 4, y: running(tick) + 4 }, `${100 * tick}%`));
  const points = [];
  // Where bars would be under a pixel wide, the first stands for its neighbours.
  for (let i = 0, next = 1; i < count; i = next++) {
    while (next < count && x(next + 0.5) - x(i + 0.5) < 1) next++;
    const share = scree.pve[i], left = x(i + 0.5), width = x(next + 0.5) - left, gap = width > 5 ? 1 : 0;
    const bar = { x: left + gap, width: width - 2 * gap, y: y(share), height: BOTTOM - y(share) };
    const about = `PC${i + 1} has ${percent(share)}, and ${percent(scree.cumulative[i])} with those before it`;
    const target = { class: onPick ? "target" : "inert", x: left, width, y: TOP, height: BOTTOM - TOP, onclick: () => onPick?.(i + 1) };
    chart.append(svg("rect", { class: i < scree.k ? "bar kept" : "bar", ...bar }), svg("rect", target, svg("title", {}, about)));
    points.push(`${x(i + 1)},${running(scree.cumulative[i])}`);
  }
  chart.append(svg("polyline", { class: "running", points: points.join(" ") }));
}
