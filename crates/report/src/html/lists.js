// The tables and the long lists: searched, sorted, and shown a page at a time.
"use strict";

/**
 * A row, which is in the document only while it is shown.
 * @typedef {object} Entry
 * @property {() => string[]} cells
 * @property {() => HTMLTableRowElement} node
 * @property {string} [tags] Its verdict and its bearing on the gate, with a comma between.
 * @property {string} [keywords] What a search finds it by beside its cells.
 * @property {number} [rank] Where its last cell sorts, if not by its text.
 * @property {string} [text]
 */

const MORE_ROWS = 500;
const PRINTED_ROWS = 2000;
/** @type {Record<string, number>} */
const UNITS = { "µs": 1e3, us: 1e3, ms: 1e6, s: 1e9, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 };
/** @type {Record<string, string>} */
const ENTITIES = { lt: "<", gt: ">", amp: "&", quot: '"' };
const TONES = ["bad", "good", "unsure", "plain"];
const NUMERIC_HEADS = ["size", "time", "median", "least", "greatest"];
const byName = new Intl.Collator("en", { numeric: true }).compare;

/** The first number in a cell, in the smallest unit of its kind. @param {string} cell */
function amount(cell) {
  const [, divided, number, unit = ""] = /(÷?)([-+]?\d[\d.]*) ?(\S*)/.exec(cell) ?? [];
  // A factor sorts among percentages.
  if (divided || unit === "×") return 100 * (Number(number) ** (divided ? -1 : 1) - 1);
  return Number(number) * (UNITS[unit] ?? 1);
}

/**
 * @param {Entry[]} entries
 * @param {HTMLTableCellElement} head
 * @param {number} sign
 */
function sorted(entries, head, sign) {
  const isNumeric = head.matches(".figure"), isRanked = head.matches(".remark");
  const keyed = entries.map((entry) => {
    const text = entry.cells()[head.cellIndex];
    return { entry, text, number: isNumeric ? amount(text) : isRanked ? entry.rank ?? 0 : 0 };
  });
  // Rows with no number go last either way.
  keyed.sort((a, b) =>
    Number(isNaN(a.number)) - Number(isNaN(b.number)) ||
    sign * (a.number - b.number || (isNumeric ? 0 : byName(a.text, b.text))));
  return keyed.map(({ entry }) => entry);
}

/**
 * Makes a table's heads sort it. The choice is the column's number from 1, negative if descending.
 * @param {HTMLTableCellElement[]} heads
 * @param {string} name
 */
function sortable(heads, name) {
  for (const head of heads.filter((it) => it.textContent && !it.matches(".plot"))) {
    const button = head.appendChild(make("button", "", ...head.childNodes));
    const column = `${head.cellIndex + 1}`;
    const next = () => ({ [column]: `-${column}`, [`-${column}`]: "" })[chosen(name)] ?? column;
    button.addEventListener("click", () => choose({ [name]: next() }));
  }
}

/**
 * @param {Element} place
 * @param {Entry[]} entries
 * @param {{search: string, verdict: string, sort: string}} names The choices that it follows.
 * @param {number} page
 */
function pagedTable(place, entries, names, page) {
  const table = element(HTMLTableElement, "table", place);
  const output = element(HTMLOutputElement, "output", place);
  const more = element(HTMLButtonElement, ".more", place);
  const [body, heads] = [table.tBodies[0], [...table.rows[0].cells]];
  let [found, filters] = [entries, ""];

  /** @param {number} count */
  function show(count) {
    while (body.rows.length > count) body.lastElementChild?.remove();
    body.append(...found.slice(body.rows.length, count).map((entry) => entry.node()));
    more.hidden = body.rows.length === found.length;
    const matching = `Filtered to ${filters}: ${counted(found.length)} of ${counted(entries.length)} rows. `;
    const first = `The first ${counted(body.rows.length)} of ${counted(found.length)} rows.`;
    output.textContent = (filters && matching) + (more.hidden ? "" : first);
  }

  sortable(heads, names.sort);
  view(Object.values(names), () => {
    const [search, verdict, sort] = [names.search, names.verdict, names.sort].map(chosen);
    const matches = matcher(search);
    filters = [verdict, search.trim()].filter(Boolean).map((it) => `“${it}”`).join(" and ");
    found = entries.filter((entry) =>
      (!verdict || entry.tags?.split(",").includes(verdict)) &&
      (!search || matches(entry.text ??= [...entry.cells(), entry.tags, entry.keywords].join(" ").toLowerCase())));
    if (filters && found.length) unfold(place);
    const [head, sign] = [heads[Math.abs(Number(sort)) - 1], Math.sign(Number(sort))];
    heads.forEach((it) => it.removeAttribute("aria-sort"));
    head?.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    if (head) found = sorted(found, head, sign);
    // The mean of all rows would pass for that of those in view.
    table.tFoot?.toggleAttribute("hidden", filters !== "");
    body.replaceChildren();
    show(page);
  });
  more.addEventListener("click", () => {
    const shown = body.rows.length;
    show(shown + MORE_ROWS);
    body.rows[shown].tabIndex = -1;
    (body.rows[shown].querySelector("a") ?? body.rows[shown]).focus();
  });
  if (!place.matches("[data-figures]")) return;
  addEventListener("beforeprint", () => {
    const shown = body.rows.length;
    show(Math.max(shown, PRINTED_ROWS));
    addEventListener("afterprint", () => show(shown), { once: true });
  });
}

/** Makes a row's label a link to its samples. @param {HTMLTableRowElement} row */
function opening(row) {
  const [label] = row.cells;
  if (label.firstElementChild) return row;
  if (row.dataset.plot) {
    const [plot, ...pair] = row.dataset.plot.split(" ").map(Number);
    const [base, arm] = pair.map((it) => (data.arms.length > 2 ? data.arms[it] : ""));
    const series = data.plots[plot].label;
    label.replaceChildren(link(label.textContent ?? "", "samples", { series, base, arm }));
  }
  keepWhole(label);
  return row;
}

/**
 * A row that waits as a line of markup, in which the report has escaped every name.
 * @param {string} line
 * @param {(row: HTMLTableRowElement) => HTMLTableRowElement} ready
 * @returns {Entry}
 */
function waiting(line, ready) {
  const decoded = (/** @type {string} */ text) => text.replace(/&(\w+);/g, (_, name) => ENTITIES[name]);
  const [, tone, tags, keywords = ""] = /^<tr class="(\w+)[^"]*"(?: data-tags="([^"]*)")?(?: data-find="([^"]*)")?/.exec(line) ?? [];
  return {
    cells: () => line.split("</td>").slice(0, -1).map((cell) => decoded(cell.replace(/<[^>]*>/g, ""))),
    node: () => ready(Object.assign(make("tbody", ""), { innerHTML: line }).rows[0]),
    tags,
    keywords: decoded(keywords),
    rank: TONES.indexOf(tone),
  };
}

/** On a phone, figures leave their columns, so they take their heads along. @param {HTMLTableRowElement} row @param {string[]} heads */
function withHeads(row, heads) {
  for (const cell of row.cells) {
    if (cell.matches(".figure") && cell.textContent && heads[cell.cellIndex]) cell.dataset.head = heads[cell.cellIndex];
  }
  return row;
}

/** @param {Element} place @param {number} index */
function figures(place, index) {
  const first = [...element(HTMLTableSectionElement, "tbody", place).rows];
  const rest = place.querySelector("script")?.text.trim().split("\n") ?? [];
  const heads = Array.from(place.querySelectorAll("th"), (head) => head.textContent ?? "");
  const ready = (/** @type {HTMLTableRowElement} */ row) => opening(withHeads(row, heads));
  for (const total of element(HTMLTableSectionElement, "tfoot", place).rows) withHeads(total, heads);
  const shown = first.map((row) => ({
    cells: () => Array.from(row.cells, (cell) => cell.textContent ?? ""),
    node: () => ready(row),
    tags: row.dataset.tags,
    keywords: row.dataset.find,
    rank: TONES.indexOf(row.classList[0]),
  }));
  const entries = [...shown, ...rest.map((line) => waiting(line, ready))];
  const [search, verdict] = (place.getAttribute("data-figures") ?? "").split(" ");
  pagedTable(place, entries, { search, verdict, sort: `sort${index + 1}` }, first.length);
}

/** The task whose directory holds a file, if one does. @param {string} path */
function taskOf(path) {
  return /^(?:sources|steps)\/[^/]+\/[^/]+/.exec(path)?.[0];
}

/** @param {Element} place */
function list(place) {
  const name = /** @type {ListName} */ (place.getAttribute("data-list"));
  const [head = [], ...rows] = data[name];
  const table = element(HTMLTableElement, "table", place);
  const kinds = head.map((title) => (NUMERIC_HEADS.includes(title) ? "figure" : ""));
  table.createTHead().append(make("tr", "", ...head.map((title, i) => make("th", kinds[i], title))));
  table.createTBody();
  /** @param {string} text @param {number} column */
  function cell(text, column) {
    const task = column === 0 && name !== "values" && taskOf(text);
    const inner = task ? link(text, "task", { task }) : head[column] === "SHA-256" ? copyable(text) : text;
    return make("td", kinds[column], inner);
  }
  const entries = rows.map((row) => ({ cells: () => row, node: () => withHeads(make("tr", "", ...row.map(cell)), head) }));
  pagedTable(place, entries, { search: name, verdict: "", sort: `sort-${name}` }, 50);
}

document.querySelectorAll("[data-figures]").forEach(figures);
document.querySelectorAll("[data-list]").forEach(list);
document.querySelectorAll(".filter").forEach((it) => it.removeAttribute("hidden"));
