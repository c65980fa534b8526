// The choice of the two components that the plots show.

import { amend } from "../address.js";
import { access } from "../api.js";
import { byId, setChoices } from "../dom.js";

export function showAxes(view) {
  // A read key has no score plot, so the choice goes beside the other one.
  if (!access.data && byId("axes").nextElementSibling !== byId("plot")) byId("plot").before(byId("axes"));
  byId("axes").hidden = view.plotted.length === 1;
  for (const [i, id] of ["x", "y"].entries()) {
    setChoices(byId(id), view.axisChoices(), view.plotted[i]).onchange = () => amend({ [id]: byId(id).value });
  }
}
