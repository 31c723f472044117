"""A repository on a forge, and a stand-in for oneknob that ends as it is told."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Each would leave a file `pwned` in the home directory, or a line that the runner obeys.
BRANCH = "x$(touch${IFS}$HOME/pwned)`cd;touch${IFS}pwned`\"';>pwned"
TITLE = f"##[error]pwned {BRANCH} @everyone <img src=x>"

STAND_IN = """#!/usr/bin/env bash
case $1 in
    pack | report) [[ -d $2 ]] && echo "$1" > "$4"; exit ;;
esac
printf '%s\\0' "$@" > "$HOME/arguments"
git cat-file -e "$2^{tree}" || exit 99
git log -1 --format=%s "$2" >&2
git status --porcelain > "$HOME/status"
echo built >> "$ONEKNOB_CACHE/builds"
builds=$(wc -l < "$ONEKNOB_CACHE/builds")
code=$(cat "$HOME/code")
while (($#)) && ((code != 2 && code != 101)); do
    [[ $1 != --out ]] || mkdir "$2"
    [[ $1 != --export-markdown ]] || echo "Code $code after $builds builds" > "$2"
    shift
done
exit "$code"
"""
CARGO = """#!/usr/bin/env bash
echo "$PWD" >> "$HOME/installs"
while [[ $1 != --root ]]; do shift; done
mkdir -p "$2/bin" && cp "$HOME/stand-in" "$2/bin/oneknob"
"""


def recipe(heading: str) -> str:
    """The YAML that the manual shows under a heading."""
    manual = (ROOT / "docs/ci.md").read_text()
    found = re.search(f"## {heading}\n\n```yaml\n(.*?)```", manual, re.DOTALL)
    assert found
    return found[1]


class Project:
    """main is `first`, `fork`, `moved`. The branch leaves at `fork`, and `merge` tests it."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.origin = home / "origin.git"
        self.checkout = home / "checkout"
        (home / "bin").mkdir()
        self.script(home / "stand-in", STAND_IN)
        self.script(home / "bin/cargo", CARGO)
        self.ends_with(0)
        self.leftovers: list[str] = []
        self.env = {
            "HOME": str(home),
            "PATH": f"{home}/bin:/usr/bin:/bin",
            "ONEKNOB_LOCK": str(home / "lock"),
            "GIT_CONFIG_NOSYSTEM": "1",
            **{f"GIT_{who}_NAME": "oneknob" for who in ("AUTHOR", "COMMITTER")},
            "EMAIL": "oneknob@example.com",
        }
        self.author = home / "author"
        self.git("init", "--initial-branch=main", str(self.author), at=home)
        self.first = self.commit("nap", "sleep 0.001\n")
        self.fork = self.commit("notes", "fork")
        self.moved = self.commit("notes", "moved")
        self.git("switch", "--create", BRANCH, self.fork, at=self.author)
        self.commit("nap", "sleep 0.002\n")
        self.tip = self.commit("nap", "sleep 0.05\n")
        self.git("switch", "--detach", "main", at=self.author)
        self.git("merge", "--no-ff", "--message", TITLE, self.tip, at=self.author)
        self.merge = self.git("rev-parse", "HEAD", at=self.author)
        self.git("update-ref", "refs/pull/7/merge", "HEAD", at=self.author)
        self.git("clone", "--mirror", str(self.author), str(self.origin), at=home)

    @staticmethod
    def script(path: Path, text: str) -> None:
        path.write_text(text)
        path.chmod(0o755)

    def git(self, *words: str, at: Path | None = None) -> str:
        command = ["git", *words]
        cwd = at or self.checkout
        return subprocess.check_output(command, cwd=cwd, env=self.env, text=True).strip()

    def commit(self, name: str, text: str) -> str:
        (self.author / name).write_text(text)
        self.git("add", name, at=self.author)
        self.git("commit", "--message", TITLE, at=self.author)
        return self.git("rev-parse", "HEAD", at=self.author)

    def check_out(self, commit: str, *, whole: bool = False) -> None:
        """As a runner does, on a machine that has seen no earlier job."""
        subprocess.run(["rm", "-rf", self.checkout, self.home / "temp"], check=True)
        (self.home / "temp").mkdir()
        self.git("init", "--quiet", str(self.checkout), at=self.home)
        self.git("remote", "add", "origin", self.origin.as_uri())
        extent = "+refs/heads/*:refs/remotes/origin/*" if whole else "--depth=1"
        self.git("fetch", "--quiet", "origin", extent, commit)
        self.git("switch", "--quiet", "--detach", commit)
        for name in self.leftovers:
            (self.checkout / name).write_text("left by an earlier step")

    def ends_with(self, code: int) -> None:
        (self.home / "code").write_text(str(code))

    def use_real_program(self) -> None:
        program = os.environ.get("ONEKNOB", ROOT / "target/debug/oneknob")
        # One is untracked, and the other an edit.
        self.leftovers = ["session", "notes"]
        (self.home / "stand-in").unlink()
        (self.home / "stand-in").symlink_to(Path(program).resolve(strict=True))

    def arguments(self) -> list[str]:
        return (self.home / "arguments").read_text().split("\0")[:-1]

    def unpack(self, pack: Path | str) -> Path:
        """The audited cohort of a pack, which must hold none of the `leftovers`."""
        program, cohort = self.home / "stand-in", self.home / "unpacked"
        subprocess.run([program, "unpack", pack, "--out", cohort], check=True)
        subprocess.run([program, "audit", cohort], check=True)
        files = [path for path in cohort.rglob("*") if path.is_file()]
        assert not [path for path in files if b"left by an earlier step" in path.read_bytes()]
        return cohort

    def is_unharmed(self) -> bool:
        return not list(self.home.rglob("pwned"))


@pytest.fixture
def project(tmp_path: Path) -> Project:
    return Project(tmp_path)
