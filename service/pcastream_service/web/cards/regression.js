// The regression of the targets on the kept components.

import { byId } from "../dom.js";
import { quoted, short, some } from "../format.js";
import { showError } from "../messages.js";
import { showTable } from "../table.js";

let drawn = null; // the view whose table is there

export async function showRegression(view) {
  byId("regression-card").hidden = !view.model.targets.length;
  if (!view.model.targets.length || drawn === view) return;
  drawn = view;
  for (const id of ["regression", "regression-about"]) byId(id).replaceChildren();
  try {
    const { k, columns, targets, coefficients, intercept, r2 } = await view.get("regression");
    const units = view.model.settings.transform ? "transformed" : "data's own";
    const fits = targets.map((target, i) => `${short(r2[i])} for ${quoted(target)}`).join(", ");
    byId("regression-about").textContent =
      `On ${some(k, "component")}, R² is ${fits}. The coefficients are in the ${units} units. New rows and downloads get predictions.`;
    const rows = coefficients[0].map((_, i) => [columns?.[i] ?? `Variable ${i}`, ...coefficients.map((one) => one[i])]);
    showTable(byId("regression"), ["Variable", ...targets], [["(intercept)", ...intercept], ...rows]);
  } catch (error) {
    showError("regression-error", error);
  }
}
