// Pasted text as rows for a model. Unlike a file, a paste is too short for the server to judge by its shape.

const isNumber = (cell) => /^[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?$/i.test(cell);

const areYears = (cells) => cells.length > 2 && cells.every((cell, i) => /^[12]\d{3}$/.test(cell) && cell - cells[0] === i);

// True or false; undefined where a line of words, such as a title, leaves it to the server.
function hasHeader(cells, columns, isAlone) {
  const given = new Set(cells), named = columns.filter((name) => given.has(name));
  // Names such as 1 and 2 may well be values, so those count only if all are there. Years seldom are.
  const telling = named.filter((name) => !isNumber(name) || name.length > 3);
  if (2 * telling.length > columns.length || (columns.length && named.length === columns.length && !isAlone)) return true;
  if (areYears(columns) && areYears(cells.filter(isNumber))) return true; // of other years, which the server then refuses
  return cells.some(isNumber) || !cells.some(Boolean) ? false : undefined;
}

// Returns the `data` to send, and its reading `options`, where those `chosen` come first.
// The model has `p` variables, named `columns` or null.
export function pastedRows(text, { p, columns }, chosen) {
  if (text.trimStart().startsWith("[")) return { data: { text: `{"rows": ${text}}`, type: "application/json" }, options: {} };
  // Only empty lines are trimmed, since a tab at either end is an empty cell.
  let lines = text.replace(/^( *\n)+|(\n *)+$/g, "").split("\n");
  const delimiter = ["\t", ";", ","].find((mark) => lines[0].includes(mark));
  const cells = lines[0].split(delimiter ?? /\s+/).map((cell) => cell.trim().replace(/^"(.*)"$/, "$1"));
  const header = chosen.header ? chosen.header === "true" : hasHeader(cells, columns ?? [], lines.length === 1);
  // Rows may also come with the fitted table's other columns, so one cell too many could shift them all by one.
  const endsEmpty = (line) => line.replace(/ +$/, "").endsWith(delimiter);
  if (header === false && delimiter && cells.length === p + 1 && isNumber(cells[0]) && lines.every(endsEmpty)) {
    throw new Error("Each line ends in a separator, which may or may not be an empty cell. Remove it, or paste the header too.");
  }
  // With no name above it, the server would take an empty last cell for a stray separator.
  if (header === false && delimiter) lines = lines.map((line) => (endsEmpty(line) ? `${line}NaN` : line));
  const options = { header, delimiter: delimiter === "\t" ? "tab" : undefined, skip_rows: header === undefined ? undefined : 0 };
  return { data: { text: `${lines.join("\n")}\n`, type: "text/csv" }, options: { ...options, ...chosen } };
}
