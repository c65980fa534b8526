// The page's state, and what each control does.

import { aboutTheData, ask, curlLine, finished, send } from "./api.js";
import { drawLegend, drawScores, drawScree } from "./charts.js";
import { byId, counted, html, percent, save, short } from "./dom.js";

const MOST_AXES = 50;
const READING = ["delimiter", "decimal", "header", "skip_rows", "encoding", "na"];
const AS_CSV = { "Content-Type": "text/csv" };

// What is on show: {model, name, request, scree, sample, pasted, hiddenGroups, paint}. `request` made the model.
let shown = null;
let runningJob = null;

const reporting = (errorId, action) => async (event) => {
  event?.preventDefault?.();
  byId(errorId).textContent = "";
  try {
    await action(event);
  } catch (error) {
    byId(errorId).textContent = error.message;
  }
};

async function fitted(query, file) {
  const body = file && new FormData();
  body?.append("file", file);
  const showProgress = ({ job, state, rows_done: done, rows_total: total }) => {
    runningJob = job;
    if (total) byId("progress").value = done / total;
    else byId("progress").removeAttribute("value");
    const rows = `${counted(done)}${total ? ` of ${counted(total)}` : ""} rows`;
    byId("progress-text").textContent = state === "queued" ? "Waiting for its turn" : state ? rows : "Sending";
  };
  showProgress({ job: null, rows_done: 0 });
  byId("fit").disabled = true;
  byId("working").hidden = false;
  try {
    return await finished(await ask("POST", "fit", { ...query, wait: false }, { body }), showProgress);
  } finally {
    byId("fit").disabled = false;
    byId("working").hidden = true;
  }
}

async function fit() {
  const [file] = byId("file").files, source = byId("source").value.trim(), query = file ? {} : { source };
  if (!file && !source) throw new Error("Pick a source or a file first.");
  for (const field of byId("fit-form").querySelectorAll("[name]")) {
    if (field.type === "checkbox" ? field.checked !== field.defaultChecked : field.value) {
      query[field.name] = field.type === "checkbox" ? field.checked : field.value;
    }
  }
  await show(await fitted(query, file), { query, file });
  byId("summary").focus();
}

async function keep(k) {
  const { model, name, request } = shown;
  // A model that was only opened keeps its name: others may be projecting through it.
  const refit = { model, k, name: request ? name : byId("fit-form").elements.name.value };
  // An iterative fit has no sums to take more components from.
  const again = request && k > shown.scree.eigenvalues.length;
  const query = request?.query.source || request?.file ? { ...request.query, k } : refit;
  const answer = await (again ? fitted(query, request.file) : fitted(refit));
  await show({ ...answer, notes: [...new Set([...shown.notes, ...aboutTheData(answer)])], warnings: [...new Set([...shown.notes, ...answer.warnings])] }, { query, file: request?.file });
  byId("fit-form").elements.k.value = k;
}

async function show(answer, request) {
  const { model, name, n, p, k } = answer, warnings = answer.warnings ?? [];
  const scree = await ask("GET", "scree", { model });
  const sample = await ask("GET", "sample", { model, k: Math.min(k, MOST_AXES) }).catch((error) => {
    return { rows: [], scores: [], absent: error.message };
  });
  const notes = answer.notes ?? aboutTheData(answer);
  shown = { model, name, n, request, notes, scree, sample, pasted: [], hiddenGroups: new Set() };
  byId("empty").hidden = true;
  byId("results").hidden = false;
  byId("summary").textContent = `${k} of ${counted(p)} components explain ${percent(answer.explained)} of the variance`;
  byId("about").textContent = `Model ${model}, named ${name}: ${n ? `${counted(n)} rows, ` : ""}${counted(p)} variables.`;
  byId("warnings").replaceChildren(...[...warnings, ...(scree.warnings ?? [])].map((text) => html("li", {}, text)));
  byId("curl").textContent = request ? curlLine("POST", "fit", request.query, request.file) : curlLine("GET", "scree", { model });
  byId("download-scores").textContent = hasAllRows() ? "Download scores" : `Download scores of ${counted(sample.rows.length)} sampled rows`;
  byId("download-scores").hidden = !sample.rows.length;
  Object.assign(byId("k"), { value: k, max: p });
  byId("suggested").replaceChildren(...Object.entries(scree.suggested).map(([rule, count]) => {
    return html("button", { onclick: pick(Math.max(1, count)) }, `${rule}: ${count}`);
  }));
  for (const [axis, first] of [["x", 0], ["y", 1]]) {
    const options = Array.from({ length: Math.min(k, MOST_AXES) }, (_, i) => html("option", { value: i }, `PC${i + 1}`));
    byId(axis).replaceChildren(...options);
    byId(axis).value = Math.min(first, k - 1);
  }
  for (const id of ["projected", "copied", "project-error"]) byId(id).replaceChildren();
  byId("rows").placeholder = answer.columns?.slice(0, 12).join(",") ?? "";
  shown.paint = drawLegend(byId("legend"), sample, shown.hiddenGroups, showScores);
  redraw();
  await Promise.all([showLoadings(), listModels()]);
}

const pick = (k) => reporting("result-error", () => byId("fit").disabled || keep(k));
const chosenAxes = () => ["x", "y"].map((axis) => Number(byId(axis).value));
const isTable = (file) => /\.(csv|tsv|tab|txt)$/i.test(file?.name ?? "");
const hasAllRows = () => isTable(shown.request?.file) || shown.sample.rows.length === shown.n;

function redraw() {
  if (!shown) return;
  drawScree(byId("scree"), shown.scree, (k) => pick(k)());
  showScores();
}

function showScores() {
  const { sample, pasted, scree, paint, hiddenGroups } = shown, axes = chosenAxes();
  const point = (scores, what) => ({
    at: axes.map((axis) => scores[axis]),
    about: `${what}: ${axes.map((axis) => `PC${axis + 1} ${short(scores[axis])}`).join(", ")}`,
  });
  const points = sample.scores.map((scores, i) => {
    const { group, colour } = paint(i), label = sample.labels?.[i] ?? null;
    return { ...point(scores, `Row ${sample.rows[i]}${label === null ? "" : ` (${label})`}`), colour, hidden: hiddenGroups.has(group) };
  });
  points.push(...pasted.map((scores, i) => ({ ...point(scores, `Pasted row ${i + 1}`), pasted: true })));
  const titles = axes.map((axis) => `PC${axis + 1} (${percent(scree.pve[axis])})`);
  const describe = (text) => (byId("hover").textContent = text);
  drawScores(byId("scores"), points.filter(({ at }) => !at.includes(null)), titles, describe);
  describe(sample.absent ?? `${counted(sample.rows.length)} rows. Point at one to see it.`);
}

async function showLoadings() {
  const { model } = shown, [x, y] = chosenAxes(), image = byId("loadings");
  const axes = shown.scree.k > 1 ? { x: x + 1, y: y + 1 } : {};
  try {
    const drawn = await (await send("GET", "loadings", { model, format: "svg", ...axes })).blob();
    if (model !== shown.model || String(chosenAxes()) !== String([x, y])) return;
    URL.revokeObjectURL(image.src);
    Object.assign(image, { src: URL.createObjectURL(drawn), hidden: false });
    byId("loadings-text").textContent = "";
  } catch (error) {
    image.hidden = true;
    byId("loadings-text").textContent = error.message;
  }
}

async function project() {
  const text = byId("rows").value.trim(), { model } = shown;
  const asJson = { headers: { "Content-Type": "application/json" }, body: `{"rows": ${text}}` };
  const query = { model, k: Math.min(shown.scree.k, MOST_AXES) };
  // A first line with no letter in it is a row, whatever its numbers look like.
  if (!text.startsWith("[") && !/[a-df-z]/i.test(text.split("\n")[0])) query.header = false;
  const { scores } = await ask("POST", "project", query, text.startsWith("[") ? asJson : { headers: AS_CSV, body: text });
  if (model !== shown.model) return;
  shown.pasted = scores.slice(0, 5000);
  const line = (tag, cells) => html("tr", {}, ...cells.slice(0, 7).map((cell) => html(tag, {}, cell)));
  const lines = scores.slice(0, 100).map((row, i) => line("td", [i + 1, ...row.map(short)]));
  byId("projected").replaceChildren(line("th", ["row", ...scores[0].map((_, i) => `PC${i + 1}`)]), ...lines);
  showScores();
}

async function downloadScores() {
  const { model, request } = shown, headers = { ...AS_CSV, Accept: "text/csv" };
  if (isTable(request?.file)) {
    const reading = Object.fromEntries(Object.entries(request.query).filter(([name]) => READING.includes(name)));
    const response = await send("POST", "project", { model, ...reading }, { body: request.file, headers });
    return save(await response.blob(), `scores-${model}.csv`);
  }
  const { rows, scores } = await ask("GET", "sample", { model });
  const lines = [["row", ...scores[0].map((_, i) => `PC${i + 1}`)], ...scores.map((row, i) => [rows[i], ...row])];
  save(new Blob([`${lines.join("\n")}\n`], { type: "text/csv" }), `${hasAllRows() ? "" : "sample-"}scores-${model}.csv`);
}

async function copyCurl() {
  getSelection().selectAllChildren(byId("curl"));
  // Only a page on localhost or HTTPS has the clipboard.
  const copied = await navigator.clipboard?.writeText(byId("curl").textContent).then(() => true, () => false);
  byId("copied").textContent = copied ? "Copied" : "Selected: press Ctrl+C to copy it";
}

async function listModels() {
  const named = (await ask("GET", "models")).models.filter((entry) => entry.name);
  byId("models").replaceChildren(...named.map((entry) => html("option", { value: entry.name }, entry.name)));
  byId("models").entries = named;
  byId("open-form").hidden = !named.length;
}

async function openModel() {
  const name = byId("models").value;
  await listModels();
  const entry = byId("models").entries.find((entry) => entry.name === name);
  if (!entry) throw new Error("That name has been removed.");
  await show(entry);
  byId("models").value = name;
  byId("summary").focus();
}

function dropped(event) {
  event.preventDefault();
  byId("drop").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop" && event.dataTransfer.files.length) {
    byId("file").files = event.dataTransfer.files;
    byId("source").value = "";
  }
}

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && dropped(event));
}
byId("file").onchange = () => (byId("source").value = "");
byId("source").oninput = () => (byId("file").value = "");
byId("fit-form").onsubmit = reporting("fit-error", fit);
byId("open-form").onsubmit = reporting("fit-error", openModel);
byId("cancel").onclick = reporting("fit-error", () => runningJob && ask("DELETE", `jobs/${runningJob}`));
byId("k-form").onsubmit = (event) => pick(Number(byId("k").value))(event);
byId("project-form").onsubmit = reporting("project-error", project);
byId("x").onchange = byId("y").onchange = () => [showScores(), showLoadings()];
byId("copy").onclick = copyCurl;
byId("download-scores").onclick = reporting("result-error", downloadScores);
byId("download-model").onclick = reporting("result-error", async () => {
  save(await (await send("GET", `models/${shown.model}/file`)).blob(), `${shown.model}.npz`);
});
addEventListener("resize", redraw);

reporting("fit-error", async () => {
  const { sources } = await ask("GET", "sources");
  byId("sources").replaceChildren(...sources.map(({ source, format }) => html("option", { value: source }, format)));
  await listModels();
})();
