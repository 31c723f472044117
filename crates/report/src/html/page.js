// What the page's scripts share. They never make markup of a user's text.
//
// Every choice is in the address, as in #samples&series=big&verdict=slower: a place on the page, and
// then settings. Controls only write to it and views only read from it, so Back, a reload and a link
// all show the same.
"use strict";

/**
 * @typedef {[arm: number, round: number, value: number, replica: number]} Sample
 * @typedef {{label: string, case: number, unit: string, scale: number, samples: Sample[]}} Plot
 * @typedef {[lines: number[], files: [label: string, file: number][], needs: number[]]} Link
 * @typedef {object} Lineage
 * @property {[label: string, text: string, hash: string][]} lines
 * @property {Link[]} visits
 * @property {number[][][]} cases
 * @property {boolean} has_as_built
 * @property {[title: string, link: Link, files: number][]} tasks
 * @typedef {"values" | "tasks" | "artifacts"} ListName
 * @typedef {Record<string, string>} Choices
 */

/**
 * The element that the page is known to have.
 * @template {Element} T
 * @param {new () => T} kind
 * @param {string} selector
 * @param {ParentNode} within
 */
function element(kind, selector, within = document) {
  const found = within.querySelector(selector);
  if (found instanceof kind) return found;
  throw new Error(`the page has no ${selector}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function make(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Only a cohort's page has these.
 * @type {{arms: string[], order: number[], replica: string, plots: Plot[], lineage: Lineage} & Record<ListName, string[][]>}
 */
const data = JSON.parse(document.querySelector("#data")?.textContent ?? "null");

/** @param {number} n */
const counted = (n) => n.toLocaleString("en");

/**
 * A test for lower-case text that holds every word of a search.
 * @param {string} search
 * @returns {(text: string) => boolean}
 */
function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}

/** @param {string} hash @returns {[place: string, choices: Choices]} */
function parse(hash) {
  const [, place = "", settings = ""] = /^#?(?:([\w-]*)(?:&|$))?(.*)/.exec(hash) ?? [];
  return [place, Object.fromEntries(new URLSearchParams(settings))];
}

/** @param {string} place @param {Choices} choices */
function address(place, choices) {
  const settings = new URLSearchParams(Object.entries(choices).filter(([, value]) => value));
  return `#${place}${`${settings}` && `&${settings}`}`;
}

/** @param {string} name */
const chosen = (name) => parse(location.hash)[1][name] ?? "";

/** @param {string} text @param {string} place @param {Choices} choices */
function link(text, place, choices = {}) {
  return Object.assign(make("a", "", text), { href: address(place, choices) });
}

/** @type {{names: string[], draw: () => void, drawn?: string}[]} */
const views = [];

/**
 * Draws a view now, and again whenever one of these choices changes.
 * @param {string[]} names
 * @param {() => void} draw
 */
function view(names, draw) {
  views.push({ names, draw });
  refresh();
}

function refresh() {
  for (const each of views) {
    const now = JSON.stringify(each.names.map(chosen));
    if (now !== each.drawn) each.draw();
    each.drawn = now;
  }
  // A browser may have put back what a control held when the page was left.
  for (const control of document.querySelectorAll("input[name], select[name]")) {
    const value = chosen(control.getAttribute("name") ?? "");
    if (control instanceof HTMLSelectElement) {
      const options = [...control.options];
      const wanted = options.find((it) => it.value === value) ?? options.find((it) => it.defaultSelected);
      control.selectedIndex = wanted?.index ?? 0;
    } else if (control instanceof HTMLInputElement) {
      if (control.type === "checkbox") control.checked = value !== "";
      else if (control.value !== value) control.value = value;
    }
  }
}

/** Changes choices where the reader stands, with no new step for Back. @param {Choices} changes */
function choose(changes) {
  const [place, choices] = parse(location.hash);
  history.replaceState(history.state ?? {}, "", address(place, { ...choices, ...changes }));
  refresh();
}

/** Opens all that hides an element. @param {Element} inner */
function unfold(inner) {
  for (let fold = inner.closest("details"); fold; fold = fold.parentElement?.closest("details") ?? null) fold.open = true;
}

/** Brings the address's place into view, and the keyboard with it. */
function arrive() {
  const place = document.getElementById(parse(location.hash)[0]);
  if (!place) return;
  unfold(place);
  place.tabIndex = -1;
  place.focus({ preventScroll: true });
  place.scrollIntoView();
}

/** The links to one address. Views are drawn anew, so a link is known by its number among them. @param {string} hash */
const linksTo = (hash) => [...document.querySelectorAll("a")].filter((it) => it.hash === hash);

/** Follows a link within the page, and keeps the choices that it does not name. @param {HTMLAnchorElement} anchor */
function follow(anchor) {
  const [place, changes] = parse(anchor.hash);
  history.replaceState({ left: [anchor.hash, linksTo(anchor.hash).indexOf(anchor)] }, "");
  const kept = parse(location.hash)[1];
  // Arms that were chosen for one row say nothing of another.
  if (changes.series) kept.base = kept.arm = "";
  history.pushState({}, "", address(place, { ...kept, ...changes }));
  refresh();
  arrive();
}

/** A hash or a command, with a button that copies the whole of it. @param {string} text */
function copyable(text) {
  const [code, button] = [make("code", "", text), make("button", "copy", "Copy")];
  // Where it is cut short, the focus shows all of it, and a touch can give it that.
  Object.assign(code, { title: text, tabIndex: -1 });
  button.ariaLabel = `Copy ${text}`;
  button.addEventListener("click", async () => {
    getSelection()?.selectAllChildren(code);
    const copied = navigator.clipboard?.writeText(text).then(() => true, () => false);
    button.textContent = (await copied) ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return make("span", "hash", code, button);
}

/**
 * Browsers break lines after any hyphen or slash, and between a number and its unit. This boxes such
 * words, so that only one that is longer than a line is broken.
 * @param {Element} prose
 */
function keepWhole(prose) {
  const walker = document.createTreeWalker(prose, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(/** @type {Text} */ (walker.currentNode));
  for (const text of texts) {
    if (text.parentElement?.closest(".whole, .hash, pre, noscript, mark")) continue;
    const parts = text.data.split(/(\s+(?!(?:[nµm]?s|[KMG]i?B|B|MHz)\b))/);
    const breaks = (/** @type {string} */ part) => /\S[-/?|]|[-/]\S|\S \S/.test(part);
    if (parts.some(breaks)) text.replaceWith(...parts.map((it) => (breaks(it) ? make("span", "whole", it) : it)));
  }
}

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.type === "checkbox" && target.name) {
    choose({ [target.name]: target.checked ? "1" : "" });
  } else if ((target instanceof HTMLInputElement || target instanceof HTMLSelectElement) && target.name) {
    choose({ [target.name]: target.value });
  }
});

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const row = getSelection()?.isCollapsed ? event.target.closest("tr[data-plot]") : null;
  // A touch on a drawing asks for its figures.
  if (event.target.closest("[data-chart]")) return;
  const anchor = event.target.closest("a") ?? row?.querySelector("a");
  if (!anchor?.hash) return;
  event.preventDefault();
  follow(anchor);
});

/** An address that was typed or linked to is new. To any other, the browser scrolls back, and the link that was followed gets the focus. */
function enter() {
  refresh();
  if (history.state === null) arrive();
  const [hash, number] = history.state?.left ?? [];
  // The browser moves the focus to the address's place after this event.
  if (hash) setTimeout(() => linksTo(hash)[number]?.focus({ preventScroll: true }));
  history.replaceState(history.state ?? {}, "");
}

addEventListener("popstate", enter);
addEventListener("pageshow", () => {
  enter();
  // Forms are restored after this event.
  setTimeout(refresh);
});

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll(":is(#results, .chain) details:not([open])");
  folded.forEach((it) => it.setAttribute("open", ""));
  addEventListener("afterprint", () => folded.forEach((it) => it.removeAttribute("open")), { once: true });
});

document.querySelectorAll("[data-hash]").forEach((it) => it.replaceWith(copyable(it.textContent ?? "")));
document.querySelectorAll("h1, h3, .kicker, .answer, dd, aside > ul, .note, .remark, li, [data-figures] > p").forEach(keepWhole);
