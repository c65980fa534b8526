// Pasted text as rows for a model. Unlike a file, a paste is too short for the server to judge by its shape.

const isNumber = (cell) => /^[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?$/i.test(cell);

// True or false; undefined where a line of words, such as a title, leaves it to the server.
function hasHeader(cells, columns) {
  const given = new Set(cells), named = columns.filter((name) => given.has(name));
  // Names such as 1 and 2 may well be values, so those count only if all are there. Years seldom are.
  const telling = named.filter((name) => !isNumber(name) || name.length > 3);
  if (columns.length && (named.length === columns.length || 2 * telling.length > columns.length)) return true;
  return cells.some(isNumber) || !cells.some(Boolean) ? false : undefined;
}

// Returns the `data` to send, and its reading `options`. `columns` are the model's, or null if they have no names.
export function pastedRows(text, columns) {
  if (text.trimStart().startsWith("[")) return { data: { text: `{"rows": ${text}}`, type: "application/json" }, options: {} };
  // Only empty lines are trimmed, since a tab at either end is an empty cell.
  let lines = text.replace(/^( *\n)+|(\n *)+$/g, "").split("\n");
  const delimiter = ["\t", ";", ","].find((mark) => lines[0].includes(mark));
  const cells = lines[0].split(delimiter ?? /\s+/).map((cell) => cell.trim().replace(/^"(.*)"$/, "$1"));
  const header = lines.length > 1 && hasHeader(cells, columns ?? []);
  // With no name above it, the server would take an empty last cell for a stray separator.
  if (header === false && delimiter) lines = lines.map((line) => (line.endsWith(delimiter) ? `${line}NaN` : line));
  const options = { header, delimiter: delimiter === "\t" ? "tab" : undefined, skip_rows: header === undefined ? undefined : 0 };
  return { data: { text: `${lines.join("\n")}\n`, type: "text/csv" }, options };
}
