"""The error rates of `tune` and `ablate`, from whole searches that their tests simulate."""

import os
import re
from collections.abc import Iterator

from bench import HERE, Bench, Row


def simulated(bench: Bench, test: str) -> list[dict[str, str]]:
    """The fields of each line of rates that a test prints."""
    os.environ["ONEKNOB_SEARCHES"] = str(bench.repeats(200))
    crate = str(HERE.parent / "crates/study/Cargo.toml")
    options = ["--release", "--manifest-path", crate, "--lib", test, "--", "--nocapture"]
    lines = re.findall(r"rates: (.*)", bench.run("cargo", "test", *options))
    return [dict(field.split("=") for field in line.split("; ")) for line in lines]


def tunings(bench: Bench) -> Iterator[Row]:
    for it in simulated(bench, "tunings_on_recorded_noise"):
        every, found = int(it["searches"]), int(it["found"])
        if not it["gains"]:
            work = f"`tune` of 8 knobs with no real gain, {it['host']}"
            ours = f"{found} of {every} report one, {it['no_gain']} rule it out"
            yield Row(work, ours, "", "", "at most 5%", found <= 0.05 * every)
            continue
        work = f"`tune` of 8 knobs of which 3 gain {it['gains']}, {it['host']}"
        kept, covered = int(it["kept"]), int(it["covered"])
        ours = f"{kept} of {every} keep all three in 30 builds; the median is {it['builds']}"
        yield Row(work, ours, "", "", "at least 90%", kept >= 0.9 * every)
        ours = f"{covered} of {found}; it overstates the gain by {it['overstated']} points"
        beside = f"the best sample by {it['sample_overstated']}"
        work = "The confirmed interval holds the true effect"
        yield Row(work, ours, beside, "", "at least 90%", covered >= 0.9 * found)


def ablations(bench: Bench) -> Iterator[Row]:
    for it in simulated(bench, "ablations_on_recorded_noise"):
        every, right = int(it["searches"]), int(it["right"])
        work = f"`ablate` of 32 parts of which {it['gains']}, {it['host']}"
        ours = (
            f"{right} of {every} find just those in 40 builds, {it['wrong']} confirm too few; "
            f"the median is {it['builds']}"
        )
        yield Row(work, ours, "", "", "at least 90%", right >= 0.9 * every)
