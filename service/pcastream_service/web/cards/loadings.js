// The loadings of one component, as a table.

import { amend } from "../address.js";
import { byId, setChoices } from "../dom.js";
import { downloadTable } from "../downloads.js";
import { reporting, showError } from "../messages.js";
import { showTable } from "../table.js";

const HEADINGS = ["Variable", "Correlation", "Contribution, %", "cos²"];
let drawn = null; // what the table holds, so that its order survives other choices

export async function showLoadings(view) {
  // A field's maps are its loadings.
  byId("loadings-card").hidden = Boolean(view.model.grid);
  if (view.model.grid) return;
  const component = view.chosen("component"), query = { k: component, ...view.rotation };
  const wanted = JSON.stringify([view.id, component, query]);
  setChoices(byId("component"), view.axisChoices(), component).onchange = () => amend({ component: byId("component").value });
  byId("loadings-title").textContent = query.rotate ? "Rotated loadings" : "Loadings";
  byId("download-loadings").onclick = reporting("loadings-error", () => downloadTable(view, "loadings"));
  if (drawn?.wanted === wanted && drawn.view === view) return;
  const mine = (drawn = { view, wanted });
  for (const id of ["loadings", "loadings-error"]) byId(id).replaceChildren();
  try {
    const { columns, ...found } = await view.get("loadings", query);
    const [correlation, contribution, cos2] = ["correlation", "contribution", "cos2"].map((name) => found[name][component - 1]);
    const rows = correlation.map((value, i) => [columns?.[i] ?? `Variable ${i}`, value, contribution[i], cos2[i]]);
    if (drawn === mine) showTable(byId("loadings"), HEADINGS, rows, { sortedBy: 2 });
  } catch (error) {
    if (drawn !== mine) return;
    drawn = null;
    showError("loadings-error", error);
  }
}
