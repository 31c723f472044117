//! `--metrics`: what gets verdicts, by hyperfine's names or by ours.

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::text::plain;

const NAMES: [(&str, &str); 6] = [
    ("time_wall_clock", "wall"),
    ("time_user", "user"),
    ("time_system", "sys"),
    ("memory_peak_resident", "max_rss"),
    ("cpu_cycles", "cycles"),
    ("instructions", "instructions"),
];

/// The manifest's `metrics`.
pub fn named(list: &str) -> Result<Vec<&'static str>> {
    let list = match list {
        "default" => "wall,max_rss",
        "time" => "wall,user,sys",
        "all" => "wall,user,sys,max_rss",
        list => list,
    };
    let mut metrics = Vec::new();
    for name in list.split(',').map(str::trim) {
        if name.contains(':') {
            refuse!(
                "--metrics {}: each figure is printed in the unit that fits it", plain(name);
                help: "leave the unit out; --time-unit sets that of the table of times"
            );
        }
        let Some((_, ours)) = NAMES.iter().find(|(theirs, ours)| [*theirs, *ours].contains(&name))
        else {
            refuse!(
                "oneknob does not measure `{}`", plain(name);
                help: "choose from {}", NAMES.map(|(theirs, _)| theirs).join(", ")
            );
        };
        metrics.extend((!metrics.contains(ours)).then_some(*ours));
    }
    Ok(metrics)
}
