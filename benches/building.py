"""How long oneknob takes to compile: from nothing, and again after an edit of its reports."""

import subprocess
from collections.abc import Iterator

from bench import HERE, Bench, Row, seconds


def builds(bench: Bench) -> Iterator[Row]:
    tree = bench.fresh()
    tree.mkdir()
    tar = subprocess.check_output(["git", "archive", "HEAD"], cwd=HERE.parent)
    subprocess.run(["tar", "x"], cwd=tree, input=tar, check=True)
    manifest = ["--locked", "--manifest-path", str(tree / "Cargo.toml")]
    bench.run("cargo", "fetch", *manifest)
    for profile in ["release", "dev"]:
        build = ["cargo", "build", "--profile", profile, *manifest, "--target-dir", str(tree / "t")]
        cold = bench.timed(*build)
        with (tree / "crates/report/src/words.rs").open("a") as edited:
            edited.write(f"pub fn edited_for_{profile}() {{}}\n")
        again = bench.timed(*build)
        yield Row(
            f"A {profile} build after an edit in `report`",
            seconds(again),
            f"a cold build {seconds(cold)}",
            f"{again / cold:.2f}",
            "none",
            True,
        )
