//! Running the benchmarks of Go's test binaries.

use anyhow::Result;

use crate::harness::{Program, Visit, escaped, run};

pub fn visit(visit: &Visit) -> Result<()> {
    for program in Program::load()? {
        let pattern = visit.pattern(|open| exactly(open, &program.name));
        if pattern.as_deref() == Some("") {
            continue;
        }
        let mut command = program.command()?;
        command.arg("-test.run=^$").arg(format!("-test.benchtime={}ns", visit.time.as_nanos()));
        command.arg(format!("-test.bench={}", pattern.as_deref().unwrap_or(".")));
        run(command.args(visit.args))?;
    }
    Ok(())
}

/// Go splits a pattern at `|`, and each alternative at `/` into one for each level of a name.
fn exactly(open: &[String], package: &str) -> String {
    let own = open.iter().filter_map(|name| name.strip_prefix(package)?.strip_prefix('.'));
    let alternative = |name: &str| {
        // The last number may be GOMAXPROCS, which is no part of what is matched.
        let (name, last) = match name.rsplit_once('-') {
            Some((name, last)) if last.parse::<u32>().is_ok() => (name, format!("(-{last})?")),
            _ => (name, String::new()),
        };
        format!("^{}{last}$", name.split('/').map(escaped).collect::<Vec<_>>().join("$/^"))
    };
    own.filter(|name| name.starts_with("Benchmark")).map(alternative).collect::<Vec<_>>().join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_benchmarks_are_matched_level_by_level_in_their_own_package() {
        let open = ["m.BenchmarkA/n=1.5-8", "m.BenchmarkB", "m.v2.BenchmarkC", "m/x.BenchmarkD"];
        let open = open.map(str::to_owned);
        assert_eq!(exactly(&open, "m"), r"^BenchmarkA$/^n=1\.5(-8)?$|^BenchmarkB$");
        assert_eq!(exactly(&open, "other"), "");
    }
}
