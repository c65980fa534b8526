// The form: choosing data and options, and pressing Fit.

import { current, go } from "./address.js";
import { byId } from "./dom.js";
import { chosenOptions, forgetOptionsOfTheData, setOptions } from "./fields.js";
import { fitData } from "./fitting.js";
import { clearErrors, reporting } from "./messages.js";
import { DRAFT, mayTake } from "./models.js";
import { Picker } from "./picker.js";
import { clearPreview, showPreview, showRoles } from "./preview.js";

const PAUSE_IN_TYPING = 400; // ms
let optionsAreFor = ""; // the name of the data
let timer;

export const picker = new Picker(byId("fit-form"), document.body, () => {
  if (picker.name !== optionsAreFor) forgetOptionsOfTheData();
  optionsAreFor = picker.name;
  clearErrors(byId("fit-form"));
  previewSoon(true);
});

function previewSoon(open) {
  clearTimeout(timer);
  clearPreview();
  byId("options").hidden = !optionsAreFor;
  if (!picker.name) return;
  byId("preview").open = open;
  timer = setTimeout(() => showPreview(picker, chosenOptions("reading")), PAUSE_IN_TYPING);
}

// After a reload or Back, the form is that of the fit on show.
export function restoreForm({ file, options }) {
  optionsAreFor = file ?? options.source ?? "";
  if (picker.name !== optionsAreFor) picker.setSource(options.source);
  setOptions(options);
  previewSoon(false);
}

async function fit() {
  if (!picker.name) throw new Error("Choose some data first.");
  const name = byId("name").value.trim() || DRAFT, options = chosenOptions();
  try {
    const data = await picker.data(), taking = await mayTake(name);
    if (!taking) return;
    await fitData(data, { name, options }, taking.former);
  } catch (error) {
    // What is on show is not what was asked for. Back returns to it.
    if (current().model) await go({});
    throw error;
  }
  byId("name").value = "";
}

byId("fit-form").onsubmit = reporting("fit-error", fit);
// A change event would come as Fit is being clicked, and the page would shift from under the pointer.
byId("reading").oninput = () => previewSoon(true);
byId("options").oninput = showRoles;
