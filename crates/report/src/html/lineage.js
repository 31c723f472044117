// From the chosen case to what each arm ran, the steps that built that, and their sources.
"use strict";

/** The tasks that a chain shows. Links lead on from the last ones. */
const MOST_TASKS = 12;
const MOST_TOOLS = 2;
const { lineage } = data;
/** The lists start with their heads. @param {number} task */
const taskId = (task) => data.tasks[task + 1][0];

/** @param {number} task */
const taskLink = (task) => link(lineage.tasks[task][0], "task", { task: taskId(task) });

/**
 * @param {Node[]} heading
 * @param {Link} what
 * @param {[label: string, ...(Node | string)[]][]} more
 */
function card(heading, [lines, files, needs], more = []) {
  /** @type {[label: string, ...(Node | string)[]][]} */
  const rows = lines.map((line) => {
    const [label, text, hash] = lineage.lines[line];
    if (label === "commit") return [label, copyable(text)];
    const isCode = ["command", "shell", "with", "env", "cwd", "service", "library"].includes(label);
    return [label, isCode ? make("code", "", text) : text, " ", hash && copyable(hash)];
  });
  for (const [label, file] of files) {
    const [path, , size, hash] = data.artifacts[file + 1];
    const task = taskOf(path) ?? "";
    const name = path.slice(task.length + 1) || path;
    rows.push([label, Object.assign(link(name, "task", { task }), { title: path }), `, ${size}, sha256 `, copyable(hash)]);
  }
  rows.push(...more);
  for (const need of needs) rows.push(["needs", taskLink(need)]);
  const list = make("dl", "");
  /** @type {Element | undefined} */
  let fold;
  rows.forEach(([label, ...value], i) => {
    if (label !== rows[i - 1]?.[0]) list.append(make("dt", "", label));
    const alike = rows.filter((row) => row[0] === label).length;
    if (label !== "tools" || alike <= MOST_TOOLS) return list.append(make("dd", "", ...value));
    fold ??= list.appendChild(make("dd", "")).appendChild(make("details", "", make("summary", "", `${alike} programs`)));
    fold.append(make("div", "", ...value));
  });
  const made = make("article", "sheet", make("h4", "", ...heading), list);
  keepWhole(made);
  return made;
}

/** These tasks and all behind them, nearest first. @param {number[]} roots */
function behind(roots) {
  const all = new Set(roots);
  for (const task of all) lineage.tasks[task][1][2].forEach((need) => all.add(need));
  // Among the tasks of the plan, one comes after all that it needs.
  return [...all].sort((a, b) => b - a);
}

/** @param {number[]} tasks @param {number[]} shared Those that the other arm has too. */
function taskCards(tasks, shared = []) {
  const cards = tasks.slice(0, MOST_TASKS).map((task) => {
    const [title, what, kept] = lineage.tasks[task];
    const about = taskId(task) + (shared.includes(task) ? ", in both arms" : "");
    const all = link(`${counted(kept)} files`, "artifacts", { artifacts: `${taskId(task)}/` });
    return card([new Text(`${title} `), make("small", "", about)], what, kept > what[1].length ? [["keeps", all]] : []);
  });
  const more = tasks.length - MOST_TASKS;
  return more > 0 ? [...cards, make("p", "note", `The links lead to ${counted(more)} more.`)] : cards;
}

/**
 * Fills the menu of a choice, and returns the place of what is chosen.
 * @param {string} name
 * @param {string[]} values
 * @param {number} usual
 * @param {boolean} isNeeded
 */
function menu(name, values, usual, isNeeded) {
  const select = element(HTMLSelectElement, `#makings [name=${name}]`);
  select.hidden = !isNeeded;
  const text = (/** @type {string} */ it) => (name === "replica" && Number(it) ? `${data.replica} ${it}` : it);
  select.replaceChildren(...values.map((it, i) => new Option(text(it), it, i === usual)));
  return values.includes(chosen(name)) ? values.indexOf(chosen(name)) : usual;
}

element(HTMLElement, "#makings [name=replica]").ariaLabel = data.replica;
view(["series", "replica", "base", "arm"], () => {
  const series = chosenPlot();
  const makings = lineage.cases[series.case];
  const names = makings.map((_, i) => (lineage.has_as_built && i === makings.length - 1 ? "as built" : `${i + 1}`));
  const making = menu("replica", names, 0, makings.length > 1);
  const listed = data.order.map((arm) => data.arms[arm]);
  const pair = ["base", "arm"].map((name, i) =>
    data.order[menu(name, listed, Math.min(i, listed.length - 1), listed.length > 2)]);
  const arms = [...new Set(pair)];
  const visits = arms.map((arm) => lineage.visits[makings[making][arm]]);
  const chains = visits.map((visit) => behind(visit[2]));
  const which = makings.length === 1 ? "" : Number(names[making]) ? `, in ${data.replica} ${names[making]}` : ", as built";
  element(HTMLElement, "#about-chains").textContent =
    `For ${series.label}${which}: each arm's command, and under it the steps and sources that it came from.`;
  element(HTMLElement, "#chains").replaceChildren(...arms.map((arm, i) =>
    make("div", "chain", card([new Text(`arm ${data.arms[arm]}`)], visits[i]), ...taskCards(chains[i], chains[1 - i]))));
});

view(["task"], () => {
  const id = chosen("task");
  const task = data.tasks.findIndex((row, i) => i > 0 && row[0] === id) - 1;
  document.querySelector("#task")?.replaceChildren(...(task < 0 ? [] : taskCards(behind([task]))));
});
