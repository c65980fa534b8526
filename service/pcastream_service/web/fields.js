// Fields as options, and back. A `box` is the id of the element that holds them: the fit's form, unless given.

import { byId } from "./dom.js";
import { listed } from "./format.js";

const fieldsIn = (id) => [...byId(id).querySelectorAll("[name]")];
export const fieldFor = (name, box = "options") => fieldsIn(box).find((field) => field.name === name);

export function labelOf(name) {
  const texts = [...(fieldFor(name)?.closest("label").childNodes ?? [])].filter((node) => node instanceof Text);
  return texts.map((node) => node.data).join("").trim();
}

// A list is written as a line of CSV is, so a name with a comma goes in double quotes.
function splitList(text) {
  const items = [...text.matchAll(/\s*"((?:[^"]|"")*)"\s*(?=,|$)|[^,]+/g)];
  return items.map(([bare, inQuotes]) => inQuotes?.replaceAll('""', '"') ?? bare.trim()).filter(Boolean);
}

const joinList = (items) => items.map((item) => (/[",]|^\s|\s$/.test(item) ? `"${item.replaceAll('"', '""')}"` : item)).join(",");

// Undefined for a field at its default.
export function valueOf(name, box) {
  const field = fieldFor(name, box);
  if (field.type === "checkbox") return field.checked === field.defaultChecked ? undefined : String(field.checked);
  const value = "list" in field.dataset ? splitList(field.value) : field.value;
  return value.length ? value : undefined;
}

export function setValue(name, value, box) {
  const field = fieldFor(name, box);
  if (field.type === "checkbox") field.checked = value === undefined ? field.defaultChecked : value === "true";
  else field.value = "list" in field.dataset ? joinList([value ?? []].flat()) : (value ?? "");
}

export const chosenOptions = (box = "options") =>
  Object.fromEntries(fieldsIn(box).map(({ name }) => [name, valueOf(name, box)]).filter(([, value]) => value));

export function setOptions(options, box = "options") {
  for (const { name } of fieldsIn(box)) setValue(name, options[name], box);
}

// Columns, counts and the like belong to one table. How to scale and what to do with gaps last.
export function forgetOptionsOfTheData() {
  for (const field of fieldsIn("options")) if (!("lasting" in field.dataset)) setValue(field.name);
}

export const readingOptions = (options) =>
  Object.fromEntries(fieldsIn("reading").filter(({ name }) => name in options).map(({ name }) => [name, options[name]]));

// Each option as a phrase, such as "Missing values: Drop the row".
export function inWords(options) {
  return Object.entries(options).map(([name, value]) => {
    const field = fieldFor(name), label = labelOf(name) || name.replaceAll("_", " ");
    if (["true", "false"].includes(String(value)) && !field?.options) return String(value) === "true" ? label : `${label}: No`;
    const choice = [...(field?.options ?? [])].find((option) => option.value === String(value));
    return `${label}: ${choice?.text ?? listed([value].flat())}`;
  });
}
