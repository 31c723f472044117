"""Whether `explain` names the function that was slowed, and no function where none was."""

import json
from collections.abc import Iterator

from bench import HERE, Bench, Row


def named(bench: Bench, added: str, runs: int) -> list[list[str]]:
    """The functions that each run shows to differ, in the order that it lists them."""
    program = bench.fresh()
    bench.run("cc", "-O2", "-Wall", "-Werror", HERE / "planted.c", "-o", program)
    parent = bench.fresh()
    commands = [f"{program} 000", f"{program} {added}"]
    bench.run(bench.oneknob, "compare", *commands, "--set", "replay.rounds=20", "--out", parent)
    found = []
    for _ in range(runs):
        out = bench.fresh()
        told = json.loads(bench.run(bench.oneknob, "explain", parent, "--format=json", "-o", out))
        differ = [it for it in told["functions"] if it["verdict"] in ("worse", "better")]
        found.append([function["name"] for function in differ])
    return found


def planted_and_identical(bench: Bench) -> Iterator[Row]:
    runs = bench.repeats(20)
    first = sum(names[:1] == ["planted"] for names in named(bench, "100", runs))
    work = "A slowdown in the fourth hottest function named first"
    yield Row(work, f"{first} of {runs}", "", "", "at least 19 of 20", 20 * first >= 19 * runs)
    wrong = sum(bool(names) for names in named(bench, "+00", runs))
    work = "A function named where the arms are identical"
    yield Row(work, f"{wrong} of {runs}", "", "", "at most 5%", 20 * wrong <= runs)
