// The HTML report as a reviewer uses it. tests/e2e/report_browser.rs writes the pages, and names
// their directory in PAGES. Each browser is started once.
"use strict";

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { after, afterEach, before, describe, it } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { pathToFileURL } = require("node:url");
const puppeteer = require("puppeteer-core");

const DESK = { width: 1200, height: 800 };
const PHONE = { width: 390, height: 720 };

/** @type {import("puppeteer-core").Page} */
let page;
/** @type {string[]} */
const troubles = [];

/** @param {string} name */
const url = (name) => pathToFileURL(`${process.env.PAGES}/${name}.html`).href;

/** @param {"chrome" | "firefox"} kind @param {string} programs @param {string[]} args */
function using(kind, programs, args) {
  /** @type {import("puppeteer-core").Browser} */
  let browser;
  before(async () => {
    const executablePath = execFileSync("sh", ["-c", programs], { encoding: "utf8" }).trim();
    // Not every Firefox lets its window be sized.
    const defaultViewport = kind === "chrome" ? DESK : null;
    browser = await puppeteer.launch({ browser: kind, executablePath, args, defaultViewport, timeout: 180_000 });
    page = await browser.newPage();
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => troubles.push(`${error}`));
    page.on("console", (message) => message.type() === "error" && troubles.push(message.text()));
    page.on("request", (request) => /^(file|about|data):/.test(request.url()) || troubles.push(request.url()));
  });
  afterEach(() => assert.deepEqual(troubles.splice(0), []));
  after(() => browser.close());
}

/** @param {string} name */
async function open(name, hash = "", size = DESK) {
  await page.goto("about:blank");
  if (page.viewport()) await page.setViewport(size);
  await page.goto(url(name) + hash);
}

/** The text of each match that is displayed. @param {string} selector */
const texts = (selector) =>
  page.$$eval(selector, (all) => all.filter((it) => it.checkVisibility()).map((it) => it.textContent ?? ""));

/** @param {string} selector */
const text = async (selector) => (await texts(selector)).join("\n");

/** @param {string} selector */
const boxes = (selector) =>
  page.$$eval(selector, (all) => all.map((it) => /** @type {DOMRect} */ (it.getBoundingClientRect().toJSON())));

/** @param {string} selector @param {string} words */
async function click(selector, words) {
  const all = await page.$$(selector);
  const found = await Promise.all(all.map((it) => it.evaluate((node) => node.textContent ?? "")));
  await all[found.findIndex((it) => it.includes(words))].click();
}

const rows = () => texts("#rows tbody .label");

/** What the controls say, and what the page shows. */
async function state() {
  const controls = await page.$$eval("#rows .filter [name], #series", (all) =>
    all.map((it) => /** @type {HTMLInputElement} */ (it).value));
  await page.$eval("svg#plot", (it) => it.focus());
  await page.keyboard.press("End");
  return [...controls, await rows(), await text("#plotted"), (await text("#readout")).split(",")[0]];
}

/** Whether what has the focus is on the screen, with nothing over it. */
const focusIsInSight = () => page.evaluate(() => {
  const focused = /** @type {Element} */ (document.activeElement);
  const box = [...focused.getClientRects()][0];
  const over = document.elementFromPoint(box.left + box.width / 2, box.top + Math.min(8, box.height / 2));
  return focused !== document.body && focused.contains(over);
});

/** The words and numbers that lie on two lines, though one would hold them. */
const brokenWords = () => page.evaluate(() => {
  const [walker, range] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), new Range()];
  const broken = [];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.parentElement?.closest("script, pre, .command, [data-list]")) continue;
    for (const word of (node.textContent ?? "").matchAll(/\S+(?: [nµm]?s\b)?/g)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.top)));
      // An escape such as \u{1b} ends in a brace, after which any browser may break a line.
      if (lines.size > 1 && word[0].length < 24 && !word[0].includes("}")) broken.push(`${word[0]} in ${node.textContent}`);
    }
  }
  return broken;
});

const overflows = () => page.evaluate(() => document.documentElement.scrollWidth > innerWidth);

async function choicesSurvive() {
  await open("verdicts");
  await page.select("#series", "loss (time)");
  await page.select("[name=verdict]", "slower");
  await page.type("[name=q]", "lo");
  const chosen = await state();
  assert.deepEqual(chosen.slice(0, 5), ["lo", "slower", "loss (time)", ["loss"], "loss (time)"]);
  await page.goto(url("failed"));
  await page.evaluate(() => void setTimeout(() => history.back()));
  // Puppeteer's own waiting needs `eval`, which the page forbids, and a page from Firefox's cache does not load anew.
  const isBack = () => document.readyState === "complete" && location.href.includes("verdicts");
  for (let tries = 0; tries < 600 && !(await page.evaluate(isBack).catch(() => false)); tries++) await sleep(100);
  assert.deepEqual(await state(), chosen);
  await page.reload();
  assert.deepEqual(await state(), chosen);
  await open("verdicts", "#samples&series=gain+(time)");
  assert.deepEqual([await text("#plotted"), (await rows()).length], ["gain (time)", 4]);
}

describe("Chromium", () => {
  const asRoot = process.getuid?.() === 0 ? ["--no-sandbox"] : [];
  using("chrome", "command -v chromium", ["--disable-gpu", "--disable-quic", "--disable-component-update", ...asRoot]);

  it("keeps choices through Back, a reload and a link", choicesSurvive);

  it("plots each estimate, and a row opens its samples, whose points give their values", async () => {
    await open("verdicts");
    const [gain, loss, noisy, same] = (await boxes("td.plot b")).map((box) => box.left);
    assert.ok(gain < same && same < noisy && noisy < loss);
    await click("td.remark", "slower");
    assert.deepEqual([await text("#plotted"), await texts("#legend span")], ["loss (time)", ["off", "on"]]);
    const [plot] = await boxes("#plot");
    await page.mouse.move(plot.left + plot.width / 2, plot.top + 20);
    assert.match(await text("#readout"), /^on: 125 µs, round \d+$/);
    assert.equal(await page.$$eval("#plot .dots", (all) => all.map((it) => it.getAttribute("d")).join("").split("M").length - 1), 40);
    await page.goBack();
    assert.equal(await text("#plotted"), "gain (time)");
    await sleep(100);
    assert.deepEqual([await text(":focus"), await focusIsInSight()], ["loss", true]);
  });

  it("sorts, finds the word that a row says, and shows no mean under a filter", async () => {
    await open("verdicts");
    for (const order of ["gain same noisy loss", "loss noisy same gain", "gain loss noisy same"]) {
      await click("th button", "change");
      assert.equal((await rows()).join(" "), order);
    }
    assert.match(await text("tfoot"), /geometric mean/);
    await page.type("[name=q]", "slower");
    assert.deepEqual([await rows(), await text("tfoot")], [["loss"], ""]);
    assert.match(await text("[name=verdict]"), /slower \(1\)/);
  });

  it("leads from a figure to each layout's binary, its build command and its source", async () => {
    await open("built");
    assert.match(await text("#caption"), /by layout/);
    assert.equal((await page.$$("#plot .median")).length, 2 * 16);
    assert.equal((await page.$$("td.plot u")).length, 16);
    await page.focus("td.plot");
    await page.keyboard.press("ArrowRight");
    assert.match(await text("#said"), /^layout 2: /);
    await page.select("[name=replica]", "3");
    const chain = "#chains .chain:last-child";
    const titles = (await texts(`${chain} h4`)).map((title) => title.replace(/ (steps|sources)\/.*/, ""));
    assert.deepEqual(titles, ["arm on", 'layout of build (knob.k = "b", layout = 3)', 'step build (knob.k = "b")', "source app"]);
    assert.match(await text(chain), /cc '-DK=b' main\.c -o main/);
    assert.match(await text(chain), /main, not kept, sha256/);
    const ledger = execFileSync("cat", [`${process.env.PAGES}/built/tasks.jsonl`], { encoding: "utf8" });
    const id = (await texts(`${chain} h4`))[1].replace(/.* steps\//, "steps/");
    const tasks = ledger.trim().split("\n").map((line) => JSON.parse(line).task);
    const sum = tasks.find((task) => task?.receipt.id === id).files[0].is.executable.sha256;
    await page.click(`${chain} .copy`);
    assert.equal(await page.evaluate(() => `${getSelection()}`), sum);
    await page.click(`${chain} a[title]`);
    await click("#task a", "source app");
    assert.match(await text("#task"), /^source app.*main\.c/);
  });

  it("tells what failed from what was not timed, and shows why", async () => {
    await open("failed");
    assert.match(await text(".answer"), /1 failed and 59 not timed/);
    assert.equal(await text("aside li:first-child code"), "--keep-going");
    assert.match(await text("aside pre"), /command:[^]*\| no <luck> with ~secret\.API_TOKEN~/);
  });

  it("folds failures that repeat, and leads from a failed row to its own reason", async () => {
    await open("repeated");
    assert.equal((await texts("aside pre")).length, 1);
    await page.click("#rows tbody tr:nth-child(3) .remark a");
    assert.match(await text(":focus pre"), /\| no 3/);
    assert.ok(await focusIsInSight());
  });

  it("marks the rows that trip the gate, and leads to them from the answer", async () => {
    await open("gated", "#&q=gain");
    await click(".answer a", "See which");
    assert.deepEqual([await rows(), await texts("#rows tbody mark")], [["loss"], ["trips the gate"]]);
    await page.select("[name=verdict]", "keeps the gate open");
    assert.deepEqual(await rows(), ["noisy"]);
    await click("#audit summary", "drills");
    await page.select("[name=drills-verdict]", "rejected");
    assert.ok((await texts("#audit td.remark")).every((it) => it.startsWith("rejected")));
  });

  it("names the range of a step in a history's gap, and finds commits by verdict, subject and hash", async () => {
    await open("history", "", PHONE);
    const range = /50\.0% slower within the 2 commits \w{10}\.\.(\w{10})/;
    const [, last] = range.exec(await text(".answer")) ?? [];
    assert.match(await text("ol"), range);
    assert.ok((await boxes(".history text")).every((box) => box.height > 10 && box.left >= 0 && box.right <= PHONE.width));
    await page.$eval(".history", (it) => it.scrollIntoView());
    const [, , point] = await boxes(".history circle");
    await page.touchscreen.tap(point.left + 8, point.top + 8);
    assert.match(await text("#said"), new RegExp(`^${last} `));
    await page.select("[name=verdict]", "slower");
    assert.deepEqual(await rows(), [last]);
    const whole = await page.$eval("#rows tbody tr", (it) => it.dataset.find ?? "");
    assert.match(whole, /^\w{40} ./);
    await open("history", `#&q=${encodeURIComponent(whole)}&sort1=-2`);
    assert.deepEqual(new Set(await rows()), new Set([last]));
    assert.doesNotMatch(await text("#rows"), /oldest first|above/);
  });

  it("names the function of an explanation in milliseconds, and reads out its flame graph", async () => {
    await open("explain");
    assert.match(await text(".answer"), /^varied takes 21\.40 ms less/);
    assert.doesNotMatch(await text("header, #rows, #samples"), /sampled ns/);
    await click(".answer a", "See the row");
    assert.deepEqual(await rows(), ["varied"]);
    await open("explain", "#&verdict=worse");
    assert.deepEqual([await rows(), await text(".flame .good")], [["steady"], "▼ varied"]);
    await page.focus(".flame");
    await page.keyboard.press("End");
    assert.match(await text("#said"), /: itself .* in base, .* in head$/);
  });

  it("shows a search's subjects, times, command and steps", async () => {
    await open("bisect");
    assert.match(await text("header"), /Found 1 culprit: d04de735ee Take 1503 ns[^]*1\.005 µs[^]*1\.506 µs/);
    await page.click("header .copy");
    assert.equal(await page.evaluate(() => `${getSelection()}`), "./bench.sh");
    assert.deepEqual(await texts("#steps dt"), ["ends", "split", "confirm", "rest"]);
    await page.type("[name=q]", "Take 1504");
    await page.select("[name=verdict]", "equivalent");
    assert.deepEqual(await rows(), ["3 split", "5 rest"]);
    await open("tune");
    await page.click("pre .copy");
    assert.match(await page.evaluate(() => `${getSelection()}`), /a = 50/);
  });

  it("gives an exact count every digit and no margin, and a model's miss the header", async () => {
    await open("exact", "", PHONE);
    const [plot] = await boxes("#plot");
    assert.ok((await boxes("#plot text")).every((box) => box.left >= plot.left));
    assert.ok((await texts("#plot text")).some((label) => /^1234567890123\d$/.test(label)));
    assert.doesNotMatch(await text("[data-figures] .note"), /band/);
    assert.match(await text(".answer.bad"), /The model misses/);
  });

  it("gives each of nine arms a mark of its own", async () => {
    await open("sweep");
    const marks = await page.$$eval("#legend path", (all) => all.map((it) => [it.getAttribute("d"), getComputedStyle(it).fill]));
    assert.deepEqual([0, 1].map((i) => new Set(marks.map((mark) => mark[i])).size), [7, 9]);
    assert.equal((await texts("#legend span")).join(" "), "base v=1 v=2 v=4 v=8 v=16 v=32 v=64 v=128");
    await click(".label a", "v=128");
    assert.deepEqual(await texts("#chains article:first-child h4"), ["arm base", "arm v=128"]);
  });

  it("puts the answer on a phone's first screen, and breaks no word", async () => {
    const names = ["verdicts", "built", "failed", "exact", "sweep", "awkward", "gated", "history", "explain", "bisect", "tune"];
    for (const name of names) {
      await open(name, "", PHONE);
      assert.ok((await boxes(".answer"))[0].bottom < PHONE.height, name);
      assert.deepEqual([name, await overflows(), await brokenWords()], [name, false, []]);
      const sideways = await page.$$eval(".sheet:not(.graph), nav", (all) => all.filter((it) => it.scrollWidth > it.clientWidth + 1).length);
      assert.equal(sideways, 0, name);
    }
  });

  it("keeps awkward names as text", async () => {
    await open("awkward");
    await page.type("[name=artifacts]", "IMG src");
    assert.match(await text("#artifacts td:first-child"), /<img src=x>\\3$/);
    await click(".label a", "</script>");
    await page.reload();
    assert.match(await text("#plotted"), /^<\/script><script>window\.broken/);
    assert.deepEqual(await page.evaluate(() => ["broken" in window, document.images.length]), [false, 0]);
  });

  it("prints the filter, the whole plot, its legend and whole hashes, dark on white", async () => {
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
    await open("verdicts", "#&verdict=slower");
    const ink = () => page.evaluate(() => getComputedStyle(document.body).color);
    assert.equal(await ink(), "rgb(228, 231, 235)");
    const pdf = await page.pdf({ format: "A4", margin: { left: "1cm", right: "1cm" } });
    const printed = execFileSync("pdftotext", ["-layout", "-", "-"], { input: pdf, encoding: "utf8" });
    const sums = execFileSync("sh", ["-c", "sha256sum *.json*"], { cwd: `${process.env.PAGES}/verdicts`, encoding: "utf8" });
    for (const sum of sums.match(/^\w{64}/gm) ?? []) assert.ok(printed.includes(sum), sum);
    for (const words of [/Filtered to “slower”: 1 of 4/, /gain \(time\) +off +on/, /round +0 .* 18\n/]) assert.match(printed, words);
    await page.emulateMediaType("print");
    assert.equal(await ink(), "rgb(28, 32, 38)");
    await page.emulateMediaType();
  });

  it("shows thousands of rows a page at a time, losses first, with the focus in sight", async () => {
    await open("large");
    assert.ok(await page.evaluate(() => document.querySelectorAll("*").length < 5000));
    assert.deepEqual([(await rows()).length, (await rows())[0]], [200, "BenchmarkB1777"]);
    await page.focus("[data-figures] .more");
    await page.keyboard.press("Enter");
    assert.deepEqual([(await rows()).length, await focusIsInSight()], [700, true]);
    await page.keyboard.down("Shift");
    for (let i = 0; i < 40; i++) {
      await page.keyboard.press("Tab");
      assert.ok(await focusIsInSight(), `after ${i} steps back`);
    }
    await page.keyboard.up("Shift");
    await click("th button", "benchmark");
    await click("th button", "benchmark");
    assert.equal((await rows())[0], "BenchmarkB2500");
    await page.type("[name=q]", "B2499");
    await click(".label a", "B2499");
    assert.match(await text("#plotted"), /^BenchmarkB2499 /);
    await page.type("#find", "B1234");
    assert.match(await text("#plotted"), /^BenchmarkB1234 /);
  });
});

describe("Firefox", () => {
  using("firefox", "command -v firefox-esr || command -v firefox", []);
  it("keeps choices through Back, a reload and a link", choicesSurvive);
});
