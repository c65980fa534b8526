// Numbers and names as the page writes them.

export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const short = (value) => (value === null ? "" : String(Number(value.toPrecision(4))));
export const counted = (count) => count.toLocaleString("en");
export const some = (count, noun) => `${counted(count)} ${noun}${count === 1 ? "" : "s"}`;
export const quoted = (name) => `'${name}'`;

export function listed(names, most = 12) {
  const shown = names.slice(0, most).map(quoted).join(", ");
  return names.length > most ? `${shown} and more` : shown;
}

// Fields such as {sst: {lat: 18, lon: 30}}. A lone field has no name.
export function gridSize(fields) {
  const size = (axes) => Object.entries(axes).map(([axis, count]) => `${counted(count)} ${axis}`).join(" × ");
  return Object.entries(fields).map(([name, axes]) => (name ? `${quoted(name)} (${size(axes) || 1})` : size(axes))).join(" and ");
}
