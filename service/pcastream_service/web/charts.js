// The scree and the score plot, drawn at the width of their boxes.

import { counted, html, percent, short, svg } from "./dom.js";

const COLOURS = ["#2a78d6", "#eb6834", "#1baf7a", "#a05fd0", "#d4a017", "#e87ba4", "#008300", "#8c564b", "#17becf", "#d62728"];
const GREY = "#8a8f98";
const HEIGHT = 300, TOP = 10, BOTTOM = 260, LEFT = 58;
const MOST_BARS = 40;

const ramp = (share) => `hsl(${260 - 215 * share} 70% ${30 + 22 * share}%)`;
const extent = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

function linear([low, high], from, to) {
  const span = high - low || 1;
  const scale = (value) => from + ((value - low) / span) * (to - from);
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = power * [1, 2, 5, 10].find((multiple) => span / (power * multiple) <= 6);
  const first = Math.ceil(low / step);
  scale.ticks = Array.from({ length: Math.floor((low + span) / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
  return scale;
}

function frame(box, right, x, y, titles, format, label) {
  const middle = (TOP + BOTTOM) / 2;
  const chart = svg("svg", { viewBox: `0 0 ${box.clientWidth} ${HEIGHT}`, role: "img", "aria-label": label });
  for (const tick of y.ticks) {
    chart.append(svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(tick), y2: y(tick) }));
    chart.append(svg("text", { x: LEFT - 5, y: y(tick) + 4, "text-anchor": "end" }, format(tick)));
  }
  for (const tick of x.ticks) chart.append(svg("text", { x: x(tick), y: BOTTOM + 16, "text-anchor": "middle" }, short(tick)));
  chart.append(svg("text", { x: (LEFT + right) / 2, y: HEIGHT - 4, "text-anchor": "middle" }, titles[0]));
  chart.append(svg("text", { transform: `translate(11 ${middle}) rotate(-90)`, "text-anchor": "middle" }, titles[1]));
  box.replaceChildren(chart);
  return chart;
}

export function drawScree(box, scree, onPick) {
  const count = scree.pve.length, right = box.clientWidth - 40;
  let x = linear([0.5, count + 0.5], LEFT, right);
  x.ticks = x.ticks.filter(Number.isInteger);
  if (count > MOST_BARS) {
    // A logarithmic axis gives the leading components room.
    const along = linear([Math.log(0.5), Math.log(count + 0.5)], LEFT, right);
    x = (number) => along(Math.log(number));
    x.ticks = [1, 3, 10, 30, 100, 300, 1000, 3000].filter((tick) => tick <= count);
  }
  const y = linear([0, scree.pve[0] * 1.03], BOTTOM, TOP), running = linear([0, 1], BOTTOM, TOP);
  const titles = ["Component (the line is the running share)", "Share of variance"];
  const label = `Scree: the first ${scree.k} of ${count} components explain ${percent(scree.cumulative[scree.k - 1])}`;
  const chart = frame(box, right, x, y, titles, (share) => `${short(100 * share)}%`, label);
  for (const tick of [0, 0.5, 1]) chart.append(svg("text", { x: right + 4, y: running(tick) + 4 }, `${100 * tick}%`));
  scree.pve.forEach((share, i) => {
    const left = x(i + 0.5), width = x(i + 1.5) - left, gap = width > 5 ? 1 : 0;
    const bar = { x: left + gap, width: width - 2 * gap, y: y(share), height: BOTTOM - y(share) };
    const about = `Keep ${i + 1}: PC${i + 1} has ${percent(share)}, and ${percent(scree.cumulative[i])} with those before it`;
    const target = { class: "target", x: left, width, y: TOP, height: BOTTOM - TOP, onclick: () => onPick(i + 1) };
    chart.append(svg("rect", { class: i < scree.k ? "bar kept" : "bar", ...bar }), svg("rect", target, svg("title", {}, about)));
  });
  const points = scree.cumulative.map((share, i) => `${x(i + 1)},${running(share)}`).join(" ");
  chart.append(svg("polyline", { class: "running", points }));
}

function painted(node, background) {
  node.style.background = background;
  return node;
}

// Returns each row's group and colour. A legend's button hides or shows its group.
export function drawLegend(box, sample, hiddenGroups, onToggle) {
  const labels = sample.labels ?? [], counts = new Map();
  for (const label of labels) if (label !== null) counts.set(label, (counts.get(label) ?? 0) + 1);
  const numeric = [...counts.keys()].every((label) => typeof label === "number");
  box.replaceChildren(...(counts.size ? [html("span", { class: "quiet" }, sample.label ?? "")] : []));
  if (!counts.size) return () => ({ colour: COLOURS[0] });
  if (numeric && counts.size > COLOURS.length) {
    const [low, high] = extent([...counts.keys()]);
    const gradient = `linear-gradient(90deg, ${[0, 0.25, 0.5, 0.75, 1].map(ramp)})`;
    box.append(short(low), painted(html("span", { class: "ramp" }), gradient), short(high));
    return (row) => ({ colour: labels[row] === null ? GREY : ramp((labels[row] - low) / (high - low)) });
  }
  const common = [...counts].sort((a, b) => b[1] - a[1]).slice(0, COLOURS.length).map(([label]) => label);
  common.sort(numeric ? (a, b) => a - b : undefined);
  const entries = common.map((label, group) => [group, String(label)]);
  if (labels.some((label) => !common.includes(label))) entries.push([-1, counts.size > common.length ? "other" : "no label"]);
  for (const [group, text] of entries) {
    const onclick = (event) => {
      hiddenGroups.delete(group) || hiddenGroups.add(group);
      event.currentTarget.setAttribute("aria-pressed", !hiddenGroups.has(group));
      onToggle();
    };
    const swatch = painted(html("span", { class: "swatch" }), COLOURS[group] ?? GREY);
    box.append(html("button", { type: "button", "aria-pressed": true, onclick }, swatch, text));
  }
  return (row) => ({ group: common.indexOf(labels[row]), colour: COLOURS[common.indexOf(labels[row])] ?? GREY });
}

// A point has `at`, `about`, and either a `colour` or `pasted`. The pointer and the arrow keys both describe one.
export function drawScores(box, points, titles, onDescribe) {
  const right = box.clientWidth - 14;
  const padded = (axis) => {
    const [low, high] = points.length ? extent(points.map((point) => point.at[axis])) : [0, 0];
    const margin = (high - low) * 0.05 || Math.abs(low) * 0.1 || 1;
    return [low - margin, high + margin];
  };
  const x = linear(padded(0), LEFT, right), y = linear(padded(1), BOTTOM, TOP);
  const chart = frame(box, right, x, y, titles, short, `Scores of ${counted(points.length)} rows. Arrow keys step through them.`);
  const placed = points.filter((point) => !point.hidden).map((point) => ({ ...point, cx: x(point.at[0]), cy: y(point.at[1]) }));
  const r = points.length < 500 ? 3.5 : 2.4;
  for (const { cx, cy, colour, pasted } of placed) {
    const diamond = { class: "pasted", d: `M${cx} ${cy - 8}l8 8-8 8-8-8z` };
    chart.append(pasted ? svg("path", diamond) : svg("circle", { class: "dot", cx, cy, r, fill: colour }));
  }
  const ring = chart.appendChild(svg("circle", { class: "ring", r: 0 }));
  let current = -1;
  const describe = (index) => {
    if (!placed[index]) return;
    const { cx, cy, about } = placed[(current = index)];
    for (const [name, value] of Object.entries({ cx, cy, r: 6 })) ring.setAttribute(name, value);
    onDescribe(about);
  };
  placed.sort((a, b) => a.cx - b.cx);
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
