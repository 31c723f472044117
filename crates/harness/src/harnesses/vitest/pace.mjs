// Node.js loads this before vitest and before each of its workers. It makes tinybench, which vitest
// times with, warm each benchmark up and run it for as long as the visit asks.

import { appendFileSync, readFileSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const { ONEKNOB_VITEST = "", ONEKNOB_PACED = "", ONEKNOB_PACES = "" } = process.env;
const main = createRequire(realpathSync(ONEKNOB_VITEST)).resolve("tinybench");
const { Bench, Task } = await import(new URL("index.js", pathToFileURL(main)).href);

/** @type {[Record<string, number[]>, number[]]} Milliseconds and calls: by name, and for the others. */
const [paces, brief] = JSON.parse(readFileSync(ONEKNOB_PACES, "utf8"));

/**
 * @param {object} bench
 * @param {{ name: string }[]} tasks Each leaves a byte, by which oneknob knows that it was paced.
 */
function pace(bench, tasks) {
  const wanted = tasks.find((task) => Object.hasOwn(paces, task.name));
  const [time, iterations] = wanted ? paces[wanted.name] : brief;
  const warmupIterations = Math.ceil(iterations / 2);
  Object.assign(bench, { time, iterations, warmupTime: time, warmupIterations });
  appendFileSync(ONEKNOB_PACED, ".".repeat(tasks.length));
}

if (new Bench().warmup === true) {
  const run = Bench.prototype.run;
  Bench.prototype.run = function () {
    this.warmup = true;
    pace(this, this.tasks);
    return run.call(this);
  };
} else {
  // Before version 5, vitest warms up and runs each task itself, and drops an error in the warm-up.
  const warmup = Task.prototype.warmup;
  Task.prototype.warmup = async function () {
    pace(this.bench, [this]);
    await warmup.call(this);
    if (this.result?.error) throw this.result.error;
  };
}
