// The loadings of one component, as a table.

import { amend } from "../address.js";
import { byId, setChoices } from "../dom.js";
import { showError } from "../messages.js";
import { showTable } from "../table.js";

const HEADINGS = ["Variable", "Correlation", "Contribution, %", "cos²"];
let drawn = null; // what the table holds, so that its order survives other choices

export async function showLoadings(view) {
  // A field's maps are its loadings.
  byId("loadings-card").hidden = Boolean(view.model.grid);
  if (view.model.grid) return;
  const component = view.chosen("component"), query = { k: component }, wanted = JSON.stringify([view.id, component, query]);
  setChoices(byId("component"), view.axisChoices(), component).onchange = () => amend({ component: byId("component").value });
  if (drawn === wanted) return;
  drawn = wanted;
  for (const id of ["loadings", "loadings-error"]) byId(id).replaceChildren();
  try {
    const { columns, ...found } = await view.get("loadings", query);
    const [correlation, contribution, cos2] = ["correlation", "contribution", "cos2"].map((name) => found[name][component - 1]);
    const rows = correlation.map((value, i) => [columns?.[i] ?? `Variable ${i}`, value, contribution[i], cos2[i]]);
    if (drawn === wanted) showTable(byId("loadings"), HEADINGS, rows, { sortedBy: 2 });
  } catch (error) {
    drawn = null;
    showError("loadings-error", error);
  }
}
