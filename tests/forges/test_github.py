"""action.yml, step by step, on a mock of GitHub."""

import json
import subprocess
import threading
from collections.abc import Iterator

import pytest
from conftest import BRANCH, ROOT, TITLE, Project, recipe
from github import ACTION, BOT, TOKEN, Api, Job, Runner

MARKER = "<!-- oneknob: benchmarks-0 -->"


@pytest.fixture
def runner(project: Project) -> Iterator[Runner]:
    with Api() as api:
        threading.Thread(target=api.serve_forever, args=[0.01]).start()
        yield Runner(project, api)
        api.shutdown()


def payload(project: Project) -> object:
    # The base is one that main has since left behind, as in real events.
    sides = {"base": {"sha": project.fork}, "head": {"sha": project.tip, "ref": BRANCH}}
    return {"pull_request": {"number": 7, "title": TITLE, **sides}}


def pull_request(runner: Runner, at: str = "merge", **inputs: str) -> Job:
    project = runner.project
    project.check_out(getattr(project, at))
    inputs = {name.replace("_", "-"): value for name, value in inputs.items()}
    return runner.run("pull_request", payload(project), inputs, "refs/pull/7/merge")


@pytest.mark.parametrize(
    ("code", "outcome", "words"),
    [(1, "tripped", "tripped"), (5, "undecided", "undecided"), (2, "error", "Nothing was")]
    + [(3, "error", "not finish"), (4, "error", "audit failed"), (101, "error", "code 101")],
)
def test_a_failure_is_told_and_then_ends_the_job(
    runner: Runner, code: int, outcome: str, words: str
) -> None:
    runner.api.add(BOT, f"{MARKER}\nAn earlier run passed")
    runner.project.ends_with(code)
    job = pull_request(runner)
    assert (job.code, job.outputs["outcome"]) == (code, outcome)
    [annotation] = job.commands()
    assert annotation.startswith("::error") and words in annotation
    assert runner.api.bodies() == [job.summary]
    has_cohort = code not in (2, 101)
    assert (f"Code {code}" if has_cohort else f"\n    {TITLE}\n") in job.summary
    assert bool(job.artifacts) == ("The pack" in job.summary) == has_cohort


def test_a_second_run_takes_both_caches_and_updates_the_comment(runner: Runner) -> None:
    for run in (1, 2):
        job = pull_request(runner)
        assert (job.code, job.outputs["outcome"], job.commands()) == (0, "passed", [])
        assert runner.api.bodies() == [job.summary]
        assert job.summary.startswith(f"{MARKER}\nCode 0 after {run} builds")
        assert f"/artifacts/{run})" in job.summary and runner.project.tip in job.summary
    assert (runner.project.home / "installs").read_text() == f"{ROOT}\n"
    assert (runner.project.home / "status").read_text() == ""


def test_a_program_on_the_path_needs_no_build(runner: Runner) -> None:
    home = runner.project.home
    runner.project.script(home / "bin/cargo", "exit 101")
    assert pull_request(runner).code == 101
    assert not runner.caches
    (home / "bin/oneknob").symlink_to(home / "stand-in")
    assert pull_request(runner).code == 0


def test_only_our_own_comment_is_replaced_on_whatever_page(runner: Runner) -> None:
    runner.api.add("stranger", f"{MARKER}\nforged")
    runner.api.add(BOT, f"Another workflow quotes {MARKER}")
    for _ in range(198):
        runner.api.add("stranger", "ping")
    others = runner.api.bodies()
    for _ in range(2):
        job = pull_request(runner)
        assert runner.api.bodies() == [*others, job.summary]


def test_each_name_has_its_own_comment_and_cache(runner: Runner) -> None:
    for name in ["a_b", "a/b", "a", "a -->,\nb=c"]:
        assert "after 1 builds" in pull_request(runner, name=name).summary
    assert len({body.splitlines()[0] for body in runner.api.bodies()}) == 4


@pytest.mark.parametrize(
    ("method", "status", "level", "code"),
    [("POST", 403, "notice", 0), ("POST", 403, "notice", 1), ("GET", 502, "warning", 0)],
)
def test_a_fork_or_an_outage_costs_only_the_comment(
    runner: Runner, method: str, status: int, level: str, code: int
) -> None:
    runner.api.refusals[method] = status
    runner.project.ends_with(code)
    job = pull_request(runner)
    assert job.code == code and job.commands()[0].startswith(f"::{level}")
    assert f"Code {code}" in job.summary and job.artifacts and not runner.api.comments


def test_the_comment_and_the_gate_can_be_turned_off(runner: Runner) -> None:
    job = pull_request(runner, comment="false", fail_beyond="")
    assert job.code == 0 and job.summary and not runner.api.comments
    assert not any("fail-beyond" in word for word in runner.project.arguments())


def test_names_titles_and_inputs_stay_text(runner: Runner) -> None:
    project = runner.project
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    words = "./app 'a  b' \"it's\" '' \\\n * $(touch${IFS}pwned)\n"
    job = pull_request(
        runner, base=BRANCH, filter=BRANCH, build=f"{TITLE}\n-", args="--time 5ms", command=words
    )
    assert project.arguments()[1] == project.tip
    assert project.arguments()[7:] == [
        *["--fail-beyond=5%", f"--filter={BRANCH}", f"--build={TITLE}\n-", "--time", "5ms"],
        *["--", "./app", "a  b", "it's", "", "*", "$(touch${IFS}pwned)"],
    ]
    assert TITLE in job.log and TOKEN not in job.log
    assert (job.code, job.commands()) == (0, []) and project.is_unharmed()


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"base": "--upload-pack=touch${IFS}pwned"}, "no branch, tag or commit"),
        ({"base": "main:refs/heads/x"}, "no branch, tag or commit"),
        ({"base": "absent"}, "cannot fetch"),
        ({"command": "echo 'open"}, "close each quote"),
        ({"comment": "yes"}, "neither true nor false"),
        ({"at": "fork"}, "no commit of the pull request"),
    ],
)
def test_bad_input_is_refused(runner: Runner, inputs: dict[str, str], words: str) -> None:
    job = pull_request(runner, **inputs)
    assert job.code == 2 and words in job.log
    assert not (runner.project.home / "arguments").exists() and runner.project.is_unharmed()


def test_an_event_with_a_strong_token_is_refused(runner: Runner) -> None:
    runner.project.check_out(runner.project.moved)
    job = runner.run("pull_request_target", payload(runner.project), {}, "refs/heads/main")
    assert job.code == 2 and "on: pull_request" in job.log


@pytest.mark.parametrize("whole", [False, True])
def test_each_event_finds_its_base(runner: Runner, whole: bool) -> None:
    it = runner.project
    main, branch = "refs/heads/main", f"refs/heads/{BRANCH}"
    push = {"repository": {"default_branch": "main"}, "before": it.first}
    for event, fields, ref, at, base in [
        ("pull_request", payload(it), "refs/pull/7/merge", it.merge, it.moved),
        ("pull_request", payload(it), "refs/pull/7/merge", it.tip, it.fork),
        ("merge_group", {"merge_group": {"base_sha": it.moved}}, branch, it.merge, it.moved),
        ("push", push, main, it.moved, it.first),
        ("push", push | {"forced": True}, main, it.moved, it.fork),
        ("push", push | {"before": "0" * 40}, "refs/tags/v1", it.moved, it.fork),
        ("push", push, branch, it.tip, it.fork),
        ("schedule", {}, main, it.moved, it.fork),
    ]:
        it.check_out(at, whole=whole)
        env = runner.environment(event, fields, ref) | {"INPUT_BASE": ""}
        found = subprocess.check_output(ROOT / "action/base.sh", cwd=it.checkout, env=env)
        assert it.git("rev-parse", f"{found.decode().strip()}^{{commit}}") == base, (event, fields)
        assert not whole or it.git("rev-parse", "--is-shallow-repository") == "false"
    assert it.is_unharmed()


def test_a_push_has_a_summary_and_no_comment(runner: Runner) -> None:
    runner.project.check_out(runner.project.moved)
    job = runner.run("push", {"before": runner.project.fork}, {}, "refs/heads/main")
    assert job.commands() == [] and runner.project.moved in job.summary
    assert job.code == 0 and not runner.api.comments


def test_the_real_program_trips_hits_the_cache_and_packs_what_passes_the_audit(
    runner: Runner,
) -> None:
    project = runner.project
    project.use_real_program()
    inputs = {"build": "cp nap built", "command": "sh built", "args": "--replicas 1 --budget 2s"}
    for _ in range(2):
        job = pull_request(runner, **inputs)
        assert job.outputs["outcome"] == "tripped", job.log
    assert "**slower**" in job.summary and project.moved in job.summary
    assert "@everyone" not in job.summary and "<img" not in job.summary
    assert len(job.commands()) == 1 and project.is_unharmed()
    cohort = project.unpack(job.artifacts["oneknob-benchmarks-0"])
    # Each side's build, and what it reaches.
    assert (cohort / "provenance.json").read_text().count('"from_cache"') == 4


def test_the_real_program_passes_a_change_that_reaches_nothing_untimed(runner: Runner) -> None:
    runner.project.use_real_program()
    job = pull_request(runner, command="cat notes", args="--replicas 1")
    assert (job.code, job.outputs["outcome"]) == (0, "passed"), job.log
    assert "untouched" in job.summary and runner.api.bodies() == [job.summary]


def test_the_documented_workflow_passes_actionlint(project: Project) -> None:
    workflow = project.author / ".github/workflows/benchmarks.yml"
    workflow.parent.mkdir(parents=True)
    workflow.write_text(recipe("GitHub").replace("OWNER/oneknob@main", "./"))
    (project.author / "action.yml").write_text((ROOT / "action.yml").read_text())
    subprocess.run(["actionlint"], cwd=project.author, check=True)


def test_the_steps_of_the_action_pass_actionlint() -> None:
    # It does not read the steps of an action, so it gets them as those of a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    subprocess.run(["actionlint", "-"], input=json.dumps(workflow), text=True, check=True)
