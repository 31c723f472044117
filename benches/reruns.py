"""Whether a cohort reruns among its packed tools, what recording costs, and how often a rerun errs."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import layouts
from bench import HERE, TWO_ARMS, Bench, Row, ratio_row, taking_turns

NOBODY = "65534"
# Where compilers keep their parts on Debian.
SYSTEM_TOOLS = ["/usr/include", "/usr/lib/gcc", "/usr/lib/llvm-*", "/usr/lib/python3*"]
PASSED = "pass_env = ['CARGO_HOME', 'RUSTUP_HOME', 'GOROOT', 'GOPATH']\n"


def study(bench: Bench, source: Path, build: str) -> Path:
    """A cohort of two arms that run one program, which a script builds from `source`."""
    out = bench.fresh()
    manifest = bench.write(
        f"{PASSED}sources.app.path = {json.dumps(str(source))}\nreplay.rounds = 12\n"
        f"steps.build = {{ source = 'app', shell = {json.dumps(build)}, outputs = ['app'] }}\n"
        f"measure = {{ command = '{{{{step.build}}}}/app 1', env.K = '{{{{knob.k}}}}' }}\n"
        f"verify = {{ output = 'stdout', compare = 'none' }}\n{TWO_ARMS}"
    )
    bench.run(bench.oneknob, "run", manifest, "--quiet", "--out", out)
    return out


def in_go(bench: Bench) -> Path:
    root = bench.fresh()
    root.mkdir()
    (root / "go.mod").write_text("module a\ngo 1.23\n")
    (root / "main.go").write_text('package main\nimport "fmt"\nfunc main() { fmt.Println(1) }\n')
    return study(bench, root, "go build -trimpath -buildvcs=false -o app .")


def with_numpy(bench: Bench) -> Path:
    environment, root, out = bench.fresh(), bench.fresh(), bench.fresh()
    bench.run("python3", "-m", "venv", environment)
    bench.run(environment / "bin/pip", "install", "--quiet", "numpy")
    root.mkdir()
    (root / "sums.py").write_text("import numpy\ndef add(): return numpy.arange(9999).sum()\n")
    manifest = bench.write(
        f"sources.app.path = {json.dumps(str(root))}\n"
        "replay = { replicas = 6, rounds = 12, sample_time = '5ms' }\n"
        f"[measure]\nkind = 'python'\ninterpreter = '{environment}/bin/python'\n"
        f"path = '{{{{source.app}}}}'\nentry = 'sums:add'\nenv.K = '{{{{knob.k}}}}'\n{TWO_ARMS}"
    )
    bench.run(bench.oneknob, "run", manifest, "--quiet", "--out", out)
    return out


def of_vs(bench: Bench) -> Path:
    demo, out = bench.fresh(), bench.fresh()
    bench.run(HERE.parent / "experiments/quickstart/history.sh", demo)
    flags = [
        "v1",
        "--quiet",
        f"--out={out}",
        "--build",
        "make",
        "--",
        "./squeeze",
        "c",
        "prose.txt",
    ]
    bench.run("env", "-C", demo, f"ONEKNOB_CACHE={bench.fresh()}", bench.oneknob, "vs", *flags)
    return out


def rerun_as_stranger(bench: Bench, cohort: Path) -> tuple[int, Path]:
    """Returns the size of the pack, and a rerun of it that another user made with no tool in view."""
    hidden = [path for pattern in SYSTEM_TOOLS for path in Path("/").glob(pattern[1:])]
    hidden += [Path.home(), HERE.parent, Path(bench.run("go", "env", "GOROOT").strip())]
    view: list[str] = [word for path in hidden for word in ["--tmpfs", str(path)]]
    if os.getuid() == 0:
        view += ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]
    else:
        view += ["--unshare-user", "--uid", NOBODY]
    with tempfile.TemporaryDirectory() as directory:
        theirs, again = Path(directory), bench.fresh()
        theirs.chmod(0o777)
        shutil.copy(bench.oneknob, theirs / "oneknob")
        bench.run(bench.oneknob, "pack", cohort, "--with-tools", "--out", theirs / "pack")
        (theirs / "pack").chmod(0o644)
        script = "./oneknob unpack pack --out first && ./oneknob rerun first --quiet --out again"
        bare = ["env", "-i", f"HOME={theirs}", "PATH=/usr/bin:/bin", "sh", "-c", script]
        bench.run("bwrap", "--dev-bind", "/", "/", "--chdir", theirs, *view, *bare)
        shutil.copytree(theirs / "again", again, symlinks=True)
        return (theirs / "pack").stat().st_size, again


def differences(bench: Bench, first: Path, second: Path) -> Any:
    return json.loads(bench.run(bench.oneknob, "diff", first, second, "--format=json"))


def rerun_here(bench: Bench, cohort: Path) -> Path:
    out = bench.fresh()
    bench.run(bench.oneknob, "rerun", cohort, "--quiet", "--out", out)
    return out


def bare_machines(bench: Bench) -> Iterator[Row]:
    lua, rust = layouts.lua(bench).source, layouts.pulldown(bench).source
    (rust / "src/edit.rs").write_text("pub fn unused() {}\n")
    kinds: list[tuple[str, Callable[[], Path]]] = [
        ("Lua with gcc", lambda: study(bench, lua, "gcc -O1 driver.c lua/*.c -lm -o app")),
        ("Lua with clang", lambda: study(bench, lua, "clang -O1 driver.c lua/*.c -lm -o app")),
        ("a crate with cargo", lambda: study(bench, rust, "cargo build -r; cp target/*/app .")),
        ("Go", lambda: in_go(bench)),
        ("Python with NumPy", lambda: with_numpy(bench)),
        ("`vs` with `relink`", lambda: of_vs(bench)),
    ]
    for kind, make in kinds:
        cohort = make()
        size, theirs = rerun_as_stranger(bench, cohort)
        # The Python study builds nothing, so what its function returns is compared.
        part = "outputs" if kind.startswith("Python") else "steps"
        packed, plain = (
            differences(bench, cohort, it)[part] for it in (theirs, rerun_here(bench, cohort))
        )
        same, due = len(packed["identical"]), len(plain["identical"])
        steps = same + len(packed["different"])
        yield Row(
            f"A stranger's rerun of {kind}, from a pack of {size / 1e6:.0f} MB",
            f"{same} of {steps} results the same",
            f"a plain rerun {due}",
            "",
            "as many",
            same >= due > 0,
        )


def quickstart(bench: Bench) -> Iterator[Row]:
    cohort, manifest = bench.fresh(), HERE.parent / "experiments/quickstart/study.toml"
    bench.run(bench.oneknob, "run", manifest, "--quiet", "--out", cohort)
    overlapping, ratios = 0, 0
    for _ in range(bench.repeats(5)):
        size, theirs = rerun_as_stranger(bench, cohort)
        for row in differences(bench, rerun_here(bench, cohort), theirs)["replication"]:
            (low, high), (other_low, other_high) = row["parent_interval"], row["interval"]
            overlapping += low <= other_high and other_low <= high
            ratios += 1
    yield Row(
        "The quickstart's pack with its tools",
        f"{size / 1e6:.0f} MB",
        "",
        "",
        "under 40 MB",
        size < 40e6,
    )
    yield Row(
        "Its intervals among packed tools that overlap those on the host",
        f"{overlapping} of {ratios}",
        "",
        "",
        "all",
        overlapping == ratios,
    )


def recording(bench: Bench) -> Iterator[Row]:
    source, script = layouts.lua(bench).source, "cc -O2 driver.c lua/*.c -lm -o app"
    manifest = bench.write(
        f"sources.app.path = {json.dumps(str(source))}\n"
        f"steps.build = {{ source = 'app', shell = '{script}', outputs = ['app'] }}\n"
        f"measure.command = '{{{{step.build}}}}/app {{{{knob.k}}}}'\n{TWO_ARMS}"
    )
    times = taking_turns(
        bench.repeats(7),
        lambda: bench.timed(
            bench.oneknob, "run", manifest, "--until=capture", "--quiet", "--out", bench.fresh()
        ),
        lambda: bench.timed("env", "-C", source, "sh", "-c", f"{script}; rm app"),
    )
    yield ratio_row("A build of Lua, with all that it reads recorded", "by itself", times, 1.1)


def error_rates(bench: Bench) -> Iterator[Row]:
    test = ["--manifest-path", str(HERE.parent / "Cargo.toml"), "--lib", "an_unchanged_effect"]
    printed = bench.run("cargo", "test", *test, "--", "--nocapture")
    for noise, rounds, differing, smaller in re.findall(r"rates: (\w+) (\d+) (\S+) (\S+)", printed):
        yield Row(
            f"Reruns of {rounds} rounds on {noise} noise",
            f"{float(differing):.1%} of unchanged effects differ, "
            f"{float(smaller):.1%} of halved ones are `smaller`",
            "",
            "",
            "at most 5%, at least 90%",
            float(differing) <= 0.05 and float(smaller) >= 0.9,
        )
