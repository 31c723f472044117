// A reporter for vitest that lists what was skipped, which its own results leave out.

import { writeFileSync } from "node:fs";

/** @typedef {{ name: string, mode: string, filepath?: string, tasks?: Task[], result?: { state: string } }} Task */

/**
 * @param {Task} task
 * @returns {string[]}
 */
function skipped(task) {
  if (!task.tasks) return task.mode === "skip" || task.result?.state === "skip" ? [task.name] : [];
  return task.tasks.flatMap(skipped).map((name) => `${task.name} > ${name}`);
}

export default class {
  /** @param {Task[]} files */
  onFinished(files) {
    writeFileSync(process.env.ONEKNOB_UNRUN ?? "", JSON.stringify(files.flatMap(skipped)));
  }

  /** @param {{ task: Task }[]} modules From version 3. */
  onTestRunEnd(modules) {
    this.onFinished(modules.map((module) => module.task));
  }
}
