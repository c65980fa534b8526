// The stored models: opening, saving, renaming, deleting and rolling back. No saved name moves without a question.

import { amend, go } from "./address.js";
import { access, ask, ifMatch, modelPath } from "./api.js";
import { askFor, confirmed, dialog } from "./dialogs.js";
import { byId, html, setChoices } from "./dom.js";
import { counted, quoted, some } from "./format.js";
import { reporting } from "./messages.js";

// Every model needs a name on the server. The page's unsaved ones all pass through this one.
export const DRAFT = "page";

export async function listModels() {
  const named = (await ask("GET", "models")).models.filter(({ name }) => name);
  const choices = named.map(({ name }) => [name, name === DRAFT ? `${DRAFT} (the latest that was not saved)` : name]);
  choices.sort(([a], [b]) => (a === DRAFT) - (b === DRAFT) || a.localeCompare(b));
  setChoices(byId("models"), choices, byId("models").value);
  byId("open-form").hidden = !named.length;
  byId("no-models").hidden = named.length > 0;
  return named;
}

// Null if the name is taken and the user keeps it. Otherwise `former` is the id that it has now, if any.
export async function mayTake(name) {
  const held = name !== DRAFT && (await listModels()).find((entry) => entry.name === name);
  if (!held) return {};
  const about = `${held.n ? `${some(held.n, "row")} and ` : ""}${some(held.p, "variable")}`;
  const note = `It holds a model of ${about}. Whoever uses the name will get the new one. The old one stays in its history.`;
  return (await confirmed(`Replace ${quoted(name)}?`, note, "Replace")) ? { former: held.model } : null;
}

// Resolves to the name that the model was given, if any.
async function copy(view, title, note, verb, suggestion) {
  const name = await askFor(title, note, "Name", { value: suggestion ?? "" }, verb);
  if (name === DRAFT) throw new Error(`Every unsaved fit replaces ${quoted(DRAFT)}. Choose another name.`);
  const taking = name && name !== view.savedAs && (await mayTake(name));
  if (!taking) return null;
  await ask("PUT", modelPath(name), { model: await view.handle() }, { headers: ifMatch(taking.former) });
  return name;
}

const remove = (view) => ask("DELETE", modelPath(view.savedAs), {}, { headers: ifMatch(view.id) });

export async function saveModel(view) {
  const name = await copy(view, "Save this model", "Programs can then use it by this name.", "Save", view.state.from);
  if (name) await amend({ name, from: undefined });
}

export async function renameModel(view) {
  const note = "Programs that use the old name will stop finding it, and its history ends here.";
  const name = await copy(view, `Rename ${quoted(view.savedAs)}`, note, "Rename", view.savedAs);
  if (!name) return;
  await remove(view);
  await amend({ name });
}

export async function deleteModel(view) {
  const note = "Programs that use this name will stop finding it, and its history goes too.";
  if (!(await confirmed(`Delete ${quoted(view.savedAs)}?`, note, "Delete"))) return;
  await remove(view);
  await go({});
  await listModels();
}

export async function showHistory({ savedAs: name }) {
  const { history } = await ask("GET", modelPath(name, "/history")), now = history[0].model;
  const line = ({ model, time, action, n }, i) => {
    const button = access.write && model !== now ? html("button", { value: model }, "Roll back") : i ? "" : "now";
    const cells = [time ? new Date(time).toLocaleString() : "", action, n ? counted(n) : "", model.slice(0, 8), button];
    return html("tr", {}, ...cells.map((cell) => html("td", {}, cell)));
  };
  const headings = html("tr", {}, ...["When", "How", "Rows", "Model", ""].map((text) => html("th", {}, text)));
  // The table takes the focus, so that a stray Enter rolls nothing back.
  const table = html("div", { class: "scroll", tabindex: 0, autofocus: "" }, html("table", {}, headings, ...history.map(line)));
  const to = await dialog(`History of ${quoted(name)}`, table);
  if (!to) return;
  await ask("POST", modelPath(name, "/rollback"), { to }, { headers: ifMatch(now) });
  await go({ name });
}

async function openFile({ target: box }) {
  const [body] = box.files, headers = { "Content-Type": "application/octet-stream" };
  if (!body) return;
  box.value = "";
  if (body.size > access.max_body) throw new Error("That file is larger than this server takes. Import it on the command line.");
  const { model } = await ask("PUT", modelPath(DRAFT), {}, { body, headers });
  await go({ model, name: DRAFT });
}

byId("open-form").onsubmit = reporting("open-error", () => go({ name: byId("models").value }));
byId("model-file").onchange = reporting("open-error", openFile);
byId("stored").ontoggle = reporting("open-error", listModels);
