"""Whether `untouched` is ever wrong, and how much time it saves."""

import json
import random
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import Bench, Row, seconds
from layouts import lua
from vs import Crate

SCRIPTS = {
    "strings": "local s = ('ab,cd'):rep(9):upper():gsub('%a+', '<%0>')"
    " print(s:find('CD', 3, true), ('%5d %q %.2f'):format(7, s:sub(2, 9), 1.5), utf8.char(955))",
    "tables": "local t = {} for i = 1, 200 do t[i] = i * 37 % 101 end table.sort(t)"
    " table.insert(t, 3, 9) print(table.concat(t, ',', 1, 9), table.remove(t), #t)",
    "numbers": "local x = 0 for i = 1, 99 do x = x + math.floor(i / 3) + (i // 2 ~ i << 1) end"
    " print(x, math.max(x, 2^3), tonumber('0x1F'), ('<i4'):unpack(('<i4'):pack(x)))",
    "calls": "local f = coroutine.wrap(function(...) coroutine.yield(select('#', ...)) end)"
    " print(f(1, 2), pcall(error, 'e'), setmetatable({}, {__len = function() return 4 end}) ~= 1)"
    " collectgarbage()",
}
DRIVER = """#include "lauxlib.h"
#include "lualib.h"
int main(int argc, char **argv) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    return argc < 2 || luaL_dostring(L, argv[1]);
}"""
# With these, no address steers what Lua does, so its count of instructions repeats exactly.
STEADY = ["-Dluai_makeseed(L)=0", "-DSTRCACHE_N=1", "-DSTRCACHE_M=1"]
COMPILE = ["cc", "-w", "-O2", "-ffunction-sections", *STEADY]
SWAPS = {" + ": " - ", " - ": " + ", " < ": " <= ", " == ": " != ", " != ": " == ", " && ": " || "}
# A comment, which is left alone, or else a number, a text or an operator.
TOKEN = re.compile(
    r'(?s)/\*.*?\*/|#include.*?\n|(\b\d+\b|"[^"\\\n]+"|' + "|".join(map(re.escape, SWAPS)) + ")"
)
BATCH = 40


@dataclass
class Mutant:
    edit: str
    objects: list[Path]
    program: Path


def mutated(token: str) -> str:
    return SWAPS.get(token) or (str(int(token) + 1) if token.isdigit() else f'"z{token[2:]}')


def make(source: Path, tokens: list[tuple[Path, int, str]], dir: Path) -> Mutant | None:
    """Lua with one token changed, unless that does not compile or compiles to the same."""
    file, at, token = random.Random(dir.name).choice(tokens)
    text, own = file.read_text(), dir / file.with_suffix(".o").name
    dir.mkdir()
    (dir / file.name).write_text(text[:at] + mutated(token) + text[at + len(token) :])
    built = subprocess.run(
        [*COMPILE, "-I", source, "-c", file.name], cwd=dir, capture_output=True, check=False
    )
    if built.returncode != 0 or own.read_bytes() == file.with_suffix(".o").read_bytes():
        return None
    objects = [own if it.name == own.name else it for it in sorted(source.glob("*.o"))]
    subprocess.run(["cc", *objects, "-lm", "-o", dir / "app"], capture_output=True, check=True)
    return Mutant(f"{file.name}:{text.count(chr(10), 0, at) + 1} {token}", objects, dir / "app")


def output(program: Path, script: str) -> object:
    try:
        ran = subprocess.run([program, script], capture_output=True, timeout=1, check=False)
    except subprocess.TimeoutExpired:
        return None
    return ran.returncode, ran.stdout


def instructions(program: Path, script: str) -> int:
    """Those of the program's own functions. The C library's depend on how texts are aligned."""
    counts = program.with_suffix(".counts")
    tool = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={counts}"]
    subprocess.run([*tool, program, script], capture_output=True, check=False)
    own = set(subprocess.check_output(["nm", "-j", "--defined-only", program], text=True).split())
    parts = [part.splitlines() for part in counts.read_text().split("\nfn=")[1:]]
    lines = [line for name, *rest in parts if name in own for line in rest if line[:1].isdigit()]
    return sum(int(line.split()[1]) for line in lines)


def untouched(bench: Bench, base: Mutant, mutants: list[Mutant]) -> list[set[str]]:
    """For each mutant, the scripts that oneknob says it cannot reach."""

    def objects(mutant: Mutant) -> str:
        return json.dumps([str(it) for it in mutant.objects])

    arms = "".join(f"arms.m{n}.set.objects = {objects(it)}\n" for n, it in enumerate(mutants))
    cases = ", ".join(
        f"{{ name = '{name}', text = {json.dumps(text)} }}" for name, text in SCRIPTS.items()
    )
    manifest = bench.write(
        f"knobs.objects = {objects(base)}\narms.base = {{}}\n{arms}cases.script = [{cases}]\n"
        "steps.build = { command = 'cc {{knob.objects}} -lm -o app', relink = true }\n"
        "measure = { command = ['{{step.build}}/app', '{{case.script.text}}'], timeout = '1s' }\n"
        "replay = { skip = 'untouched', replicas = 2 }\n"
    )
    out = bench.fresh()
    # Many mutants fail their verify visits. What they reach is on record before that.
    run = [bench.oneknob, "run", manifest, "--until=verify", "--keep-going", "--out", out]
    subprocess.run(list(map(str, run)), capture_output=True, check=False)
    lines = map(json.loads, (out / "visits.jsonl").read_text().splitlines())
    reached = dict(
        zip(SCRIPTS, (it["reached"]["whole"] for it in lines if "reached" in it), strict=True)
    )
    shutil.rmtree(out)
    return [
        {name for name in SCRIPTS if reached[name][f"m{n}"] == "untouched"}
        for n in range(len(mutants))
    ]


def mutations(bench: Bench) -> Iterator[Row]:
    source = lua(bench).source / "lua"
    files = sorted(source.glob("*.c"))
    (source / "driver.c").write_text(DRIVER)
    subprocess.run([*COMPILE, "-c", "driver.c", *(it.name for it in files)], cwd=source, check=True)
    base = Mutant("", sorted(source.glob("*.o")), source / "app")
    bench.run("cc", *base.objects, "-lm", "-o", base.program)
    tokens = [
        (file, it.start(), it[1])
        for file in files
        for it in TOKEN.finditer(file.read_text())
        if it[1]
    ]
    plain = {
        name: (output(base.program, it), instructions(base.program, it))
        for name, it in SCRIPTS.items()
    }

    def differs(mutant: Mutant, name: str) -> bool:
        printed, count = plain[name]
        return (
            output(mutant.program, SCRIPTS[name]) != printed
            or instructions(mutant.program, SCRIPTS[name]) != count
        )

    def judge(mutant: Mutant, spared: set[str]) -> tuple[bool, list[str]]:
        wrong = [f"{mutant.edit} in {name}" for name in spared if differs(mutant, name)]
        return bool(wrong) or any(
            differs(mutant, name) for name in SCRIPTS if name not in spared
        ), wrong

    wanted, effective, pairs, spared = bench.repeats(200), 0, 0, 0
    wrong: list[str] = []
    with ThreadPoolExecutor(2) as pool:
        while effective < wanted:
            made = pool.map(partial(make, source, tokens), [bench.fresh() for _ in range(BATCH)])
            mutants = [it for it in made if it]
            verdicts = untouched(bench, base, mutants)
            pairs, spared = pairs + len(mutants) * len(SCRIPTS), spared + sum(map(len, verdicts))
            for is_effective, mistakes in pool.map(judge, mutants, verdicts):
                effective, wrong = effective + is_effective, wrong + mistakes
    yield Row(
        "Mutations of Lua that change a script's output or instructions, and leave it `untouched`",
        f"{len(wrong)} of {effective}{''.join(f'; {it}' for it in wrong)}",
        f"{spared} of all {pairs} pairs of mutation and script are untouched",
        "",
        "none of at least 200",
        not wrong and effective >= 200,
    )


def savings(bench: Bench) -> Iterator[Row]:
    crate = Crate(bench, "hundred", hundred())

    def gate() -> tuple[float, int]:
        """The time from the end of the builds to that of the run, and how many benchmarks it timed."""
        out = bench.fresh()
        with crate.vs(out, "--fail-beyond", "5%") as run:
            assert run.stderr
            lines = [(time.perf_counter(), line) for line in run.stderr]
        if run.returncode not in (0, 1, 5):
            raise SystemExit("".join(line for _, line in lines))
        built = max(at for at, line in lines if line.startswith("capture"))
        rows = json.loads((out / "results.json").read_text())["comparisons"]
        return time.perf_counter() - built, sum(row["rounds"] > 0 for row in rows)

    def whole_suite(limit: float) -> float:
        """The same time under `--all`, which is interrupted once it is past `limit`."""
        with crate.vs(bench.fresh(), "--fail-beyond", "5%", "--all") as run:
            assert run.stderr
            next(line for line in run.stderr if line.startswith("verify"))
            built = time.perf_counter()
            try:
                run.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                run.send_signal(signal.SIGINT)
                run.communicate()
                return limit
        return time.perf_counter() - built

    (crate.dir / "MANUAL.md").write_text("Read me.\n")
    gate()
    (crate.dir / "MANUAL.md").write_text("Read me first.\n")
    took, timed = gate()
    work = "A gate on 100 benchmarks after an edit to the docs, with the base cached"
    yield Row(work, f"{seconds(took)}, {timed} timed", "", "", "at most 3 s", took <= 3)
    crate.edit(hundred().replace("let n = 1000;", "let n = 2000;"))
    took, timed = gate()
    limit = 11 * took
    whole = whole_suite(limit)
    yield Row(
        "The same after an edit that 3 of them run",
        f"{seconds(took)}, {timed} timed",
        f"`--all` {'stopped after ' * (whole == limit)}{seconds(whole)}",
        f"{'under ' * (whole == limit)}{took / whole:.2f}",
        "at most 30 s and 0.1",
        took <= 30 and took / whole <= 0.1,
    )


def hundred() -> str:
    """A library of 100 kernels, of which the first three call one function."""
    total = "data[..black_box(n)].iter().fold(0, |h: u64, b| (h ^ u64::from(*b)).wrapping_mul(31))"
    lines = ["use std::hint::black_box;"]
    lines.append(f"#[inline(never)] fn shared(data: &[u8]) -> u64 {{ let n = 1000; {total} }}")
    for index in range(100):
        body = f"shared(data) + {index}" if index < 3 else f"let n = {1000 + index}; {total}"
        lines.append(f"fn k{index}(data: &[u8]) -> u64 {{ {body} }}")
    entries = ", ".join(f'("k{index}", k{index})' for index in range(100))
    return "\n".join([*lines, f"pub const ALL: [(&str, fn(&[u8]) -> u64); 100] = [{entries}];\n"])
