// Reading out the parts of a drawing: the one that is nearest to a pointer or a finger, or the next by the arrow keys.
"use strict";

const said = document.body.appendChild(Object.assign(make("output", ""), { id: "said" }));

/** @param {Element | undefined} part */
function say(part) {
  document.querySelector(".said")?.classList.remove("said");
  part?.classList.add("said");
  said.textContent = part?.getAttribute("data-says") ?? "";
}

/** The parts of the drawing in which something happened. @param {Event} event */
function partsAt({ target }) {
  const chart = target instanceof Element ? target.closest("[data-chart]") : null;
  return [...(chart?.querySelectorAll("[data-says]") ?? [])];
}

/** @param {PointerEvent} event */
function sayNearest(event) {
  const distance = (/** @type {Element} */ part) => {
    const { left, right, top, bottom } = part.getBoundingClientRect();
    const [x, y] = [event.clientX, event.clientY];
    return Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
  };
  const parts = partsAt(event);
  const distances = parts.map(distance);
  say(parts[distances.indexOf(Math.min(...distances))]);
}

document.addEventListener("pointermove", sayNearest);
document.addEventListener("pointerdown", sayNearest);
document.addEventListener("focusin", (event) => {
  const parts = partsAt(event);
  say(parts.find((it) => it.matches(".said")) ?? parts[0]);
});
document.addEventListener("keydown", (event) => {
  const parts = partsAt(event);
  const at = parts.findIndex((it) => it.matches(".said"));
  const part = parts[{ ArrowRight: at + 1, ArrowLeft: at - 1, Home: 0, End: parts.length - 1 }[event.key] ?? -1];
  if (!part || event.altKey || event.metaKey) return;
  event.preventDefault();
  say(part);
  part.scrollIntoView({ block: "nearest", inline: "nearest" });
});
