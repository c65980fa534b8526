// The plots of the variables, which the server draws.

import { amend } from "../address.js";
import { byId, setChoices } from "../dom.js";
import { wording } from "../messages.js";

export async function showPicture(view) {
  const { state } = view, image = byId("picture");
  const axes = view.axes > 1 ? { x: view.chosen("x", 1), y: view.chosen("y", 2) } : {};
  setChoices(byId("plot"), [["loadings", "Loadings"]], state.plot).onchange = () => amend({ plot: byId("plot").value });
  if (image.dataset.model !== view.id) image.hidden = true;
  const found = await view.get("loadings", { format: "svg", ...axes }, "blob").catch((error) => error);
  if (view.signal.aborted || state !== view.state) return;
  image.hidden = found instanceof Error;
  byId("picture-error").textContent = image.hidden ? wording(found) : "";
  if (image.hidden) return;
  URL.revokeObjectURL(image.src);
  Object.assign(image, { src: URL.createObjectURL(found), alt: byId("plot").selectedOptions[0].text });
  image.dataset.model = view.id;
}
