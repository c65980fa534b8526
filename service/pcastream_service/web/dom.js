// Elements are made here, from text nodes alone, so users' names are never read as markup.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// `choices` are pairs of a value and its text. The first is chosen if `value` is not among them.
export function setChoices(select, choices, value) {
  select.replaceChildren(...choices.map(([value, text]) => html("option", { value }, text)));
  select.selectedIndex = Math.max(0, choices.findIndex(([one]) => String(one) === String(value)));
  return select;
}

export function save(blob, name) {
  const url = URL.createObjectURL(blob);
  html("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60000);
}
