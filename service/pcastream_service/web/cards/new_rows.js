// New rows, pasted or from a file or a source: sending them to the model on show.

import { askAbout } from "../api.js";
import { byId } from "../dom.js";
import { downloadRows } from "../downloads.js";
import { inWords, readingOptions } from "../fields.js";
import { clearErrors, reporting } from "../messages.js";
import { pastedRows } from "../paste.js";
import { Picker } from "../picker.js";
import { showVerdict } from "./verdict.js";
import { showScores } from "./scores.js";

const form = byId("rows-form"), alike = byId("read-alike");
let view = null;
let reading = new AbortController();

const picker = new Picker(form, form.parentElement, () => {
  byId("rows").value = "";
  forget();
});

byId("rows").oninput = () => {
  picker.setSource();
  forget();
};

function forget() {
  reading.abort();
  clearErrors(form.parentElement);
  if (view.newRows) setRows(null);
  showReadAlike();
}

function setRows(newRows) {
  view.newRows = newRows;
  showVerdict(view);
  showScores(view);
}

function showReadAlike() {
  const phrases = inWords(readingOptions(view.state.options));
  alike.hidden = !phrases.length || !picker.name;
  alike.lastElementChild.textContent = `Read it as the fitted data was (${phrases.join("; ")})`;
}

async function chosenRows() {
  if (byId("rows").value.trim()) return pastedRows(byId("rows").value, view.model.columns);
  if (!picker.name) throw new Error("Paste some rows, or choose a file, first.");
  return { data: await picker.data(), options: alike.firstElementChild.checked ? readingOptions(view.state.options) : {} };
}

// The answer has a list for each field. This gives an object for each row.
function byRow(found, isPasted) {
  const fields = ["name", "label", "scores", "predictions", "t2", "q", "t2_cause", "q_cause", "outlier"].filter((field) => found[field]);
  return found.row.map((position, i) => {
    const row = isPasted ? position + 1 : position;
    const called = String(found.name?.[i] ?? `${isPasted ? "Pasted" : "New"} row ${row}`);
    return { row, called, ...Object.fromEntries(fields.map((field) => [field, found[field][i]])) };
  });
}

async function project() {
  forget();
  const signal = AbortSignal.any([view.signal, (reading = new AbortController()).signal]), { n, settings, targets } = view.model;
  const { data, options } = await chosenRows(), label = (await view.sample())?.label;
  // The limits rest on the fit's mean and its number of rows.
  const diagnose = n !== null && settings.center !== false;
  const query = { model: view.id, ...options, label, diagnose, alpha: byId("alpha").value, predict: targets.length > 0 };
  byId("rows-working").textContent = "Reading the rows…";
  const found = await askAbout("page/overview", data, query, { signal }).finally(() => byId("rows-working").replaceChildren());
  setRows({ ...found, rows: byRow(found, "text" in data), labelName: label, alpha: Number(query.alpha) });
  byId("download-rows").onclick = reporting("rows-error", () => downloadRows(view, "-new-rows.csv", data, query));
  byId("verdict").scrollIntoView({ block: "nearest" });
}

export function showNewRows(shown) {
  view = shown;
  byId("rows").placeholder = view.model.columns?.slice(0, 12).join(",") ?? "";
  showReadAlike();
  showVerdict(view);
}

form.onsubmit = reporting("rows-error", project);
byId("alpha").onchange = () => view.newRows && form.requestSubmit();
