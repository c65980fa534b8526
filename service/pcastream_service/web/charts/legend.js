// The colours of the score plot: groups for words and for a few numbers, and a ramp for many numbers.

import { html } from "../dom.js";
import { short } from "../format.js";
import { extent } from "./frame.js";

const COLOURS = ["#2a78d6", "#eb6834", "#1baf7a", "#a05fd0", "#d4a017", "#e87ba4", "#008300", "#8c564b", "#17becf", "#d62728"];
const GREY = "#8a8f98";

const ramp = (share) => `hsl(${260 - 215 * share} 70% ${30 + 22 * share}%)`;

function painted(node, background) {
  node.style.background = background;
  return node;
}

// Returns each row's group and colour. A legend's button hides or shows its group.
export function drawLegend(box, title, labels, hiddenGroups, onToggle) {
  const counts = new Map();
  for (const label of labels) if (label !== null && label !== "") counts.set(label, (counts.get(label) ?? 0) + 1);
  const numeric = [...counts.keys()].every((label) => typeof label === "number");
  box.replaceChildren(...(counts.size ? [html("span", { class: "quiet" }, title ?? "")] : []));
  if (!counts.size) return () => ({ colour: COLOURS[0] });
  if (numeric && counts.size > COLOURS.length) {
    const [low, high] = extent([...counts.keys()]);
    const gradient = `linear-gradient(90deg, ${[0, 0.25, 0.5, 0.75, 1].map(ramp)})`;
    box.append(short(low), painted(html("span", { class: "ramp" }), gradient), short(high));
    return (row) => ({ colour: typeof labels[row] !== "number" ? GREY : ramp((labels[row] - low) / (high - low)) });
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
    box.append(html("button", { type: "button", "aria-pressed": !hiddenGroups.has(group), onclick }, swatch, text));
  }
  return (row) => ({ group: common.indexOf(labels[row]), colour: COLOURS[common.indexOf(labels[row])] ?? GREY });
}
