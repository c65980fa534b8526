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

// A grid such as {lat: 18, lon: 30}.
export const gridSize = (grid) => Object.entries(grid).map(([axis, size]) => `${counted(size)} ${axis}`).join(" × ");
