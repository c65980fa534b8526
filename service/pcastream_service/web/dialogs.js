// Questions that wait for an answer. Escape or Cancel gives none.

import { html } from "./dom.js";

// Resolves to the `value` of the button that closed it, or to "".
export function dialog(title, ...children) {
  const box = html("dialog", { "aria-label": title });
  const cancel = html("button", { type: "button", onclick: () => box.close("") }, "Cancel");
  box.append(html("form", { method: "dialog", class: "stack" }, html("h2", {}, title), ...children, cancel));
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => box.addEventListener("close", () => resolve(box.returnValue))).finally(() => box.remove());
}

const primary = (verb) => html("button", { class: "primary", value: "yes" }, verb);

export const confirmed = async (title, note, verb) => Boolean(await dialog(title, html("p", {}, note), primary(verb)));

export async function askFor(title, note, label, attributes, verb) {
  const field = html("input", { required: "", autocomplete: "off", ...attributes });
  const given = await dialog(title, html("p", {}, note), html("label", {}, label, field), primary(verb));
  return given ? field.value.trim() : null;
}
