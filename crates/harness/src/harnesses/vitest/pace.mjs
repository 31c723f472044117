// Node.js loads this before vitest and before each of its workers. It makes tinybench, which vitest
// times with, warm each benchmark up and run it for as long as the visit asks.

import { appendFileSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const { ONEKNOB_VITEST = "", ONEKNOB_PACED = "", ONEKNOB_MILLISECONDS, ONEKNOB_CALLS } = process.env;
const main = createRequire(realpathSync(ONEKNOB_VITEST)).resolve("tinybench");
const { Bench, Task } = await import(new URL("index.js", pathToFileURL(main)).href);

/**
 * @param {object} bench
 * @param {number} benchmarks Each leaves a byte, by which oneknob knows that it was paced.
 */
function pace(bench, benchmarks) {
  const time = Number(ONEKNOB_MILLISECONDS);
  const iterations = Number(ONEKNOB_CALLS);
  const warmupIterations = Math.ceil(iterations / 2);
  Object.assign(bench, { time, iterations, warmupTime: time, warmupIterations });
  appendFileSync(ONEKNOB_PACED, ".".repeat(benchmarks));
}

if (new Bench().warmup === true) {
  const run = Bench.prototype.run;
  Bench.prototype.run = function () {
    this.warmup = true;
    pace(this, this.tasks.length);
    return run.call(this);
  };
} else {
  // Before version 5, vitest warms up and runs each task itself, and drops an error in the warm-up.
  const warmup = Task.prototype.warmup;
  Task.prototype.warmup = async function () {
    pace(this.bench, 1);
    await warmup.call(this);
    if (this.result?.error) throw this.result.error;
  };
}
