"""The manual's recipe for GitLab, run as its runner would."""

import shutil
import subprocess

import pytest
import yaml
from conftest import BRANCH, TITLE, Project, recipe

JOB = yaml.safe_load(recipe("GitLab"))["benchmarks"]


def run(project: Project, *, merged: bool = False, flags: str = "") -> int:
    project.check_out(project.merge if merged else project.tip)
    [cached] = JOB["cache"]["paths"]
    store = project.home / "store"
    if store.exists():
        shutil.move(store, project.checkout / cached)
    env = {
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": project.fork,
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": project.moved if merged else "",
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": BRANCH,
        "CI_MERGE_REQUEST_TITLE": TITLE,
        "TMPDIR": str(project.home / "temp"),
    }
    script = "\n".join(JOB["script"]).replace(" || code=", f" {flags} || code=")
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=project.checkout,
        env=project.env | JOB["variables"] | env,
        check=False,
    )
    shutil.move(project.checkout / cached, store)
    return done.returncode


def artifacts(project: Project) -> dict[str, bytes]:
    [directory] = JOB["artifacts"]["paths"]
    return {path.name: path.read_bytes() for path in (project.checkout / directory).glob("[!.]*")}


@pytest.mark.parametrize("code", [1, 2, 5])
def test_the_job_ends_as_vs_does(project: Project, code: int) -> None:
    project.ends_with(code)
    assert run(project) == code
    kept = set() if code == 2 else {"report.md", "report.html", "cohort.tar.zst"}
    assert artifacts(project).keys() == kept


def test_each_pipeline_finds_its_base_and_the_cache(project: Project) -> None:
    for builds, merged, base in [(1, False, project.fork), (2, True, project.moved)]:
        assert run(project, merged=merged) == 0
        assert project.arguments()[1] == base
        assert artifacts(project)["report.md"] == b"Code 0 after %d builds\n" % builds
        assert (project.home / "status").read_text() == "" and project.is_unharmed()


def test_the_real_program_trips(project: Project) -> None:
    project.use_real_program()
    assert run(project, flags="--replicas 1 --budget 2s -- sh nap") == 1
    assert b"**slower**" in artifacts(project)["report.md"]
    assert len(artifacts(project)) == 3
    project.unpack(project.checkout / "oneknob-report/cohort.tar.zst")
