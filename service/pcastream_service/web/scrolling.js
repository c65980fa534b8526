// Brings a message into view, and holds it there while the cards above it fill in, until the user moves on.

let held = null; // the message, and how far the page was scrolled to show it

export function keepInView(element) {
  element.scrollIntoView({ block: "nearest" });
  held = { element, scrollY };
}

new ResizeObserver(() => {
  if (held?.scrollY === scrollY) keepInView(held.element);
}).observe(document.body);

for (const action of ["pointerdown", "keydown"]) addEventListener(action, () => (held = null), { capture: true });
