//! What divan prints, which is the only form that its results have.

use oneknob_format::text::nanoseconds_in;

/// The column that holds the mean, from the end of a line. Samples and calls follow it.
const MEAN: usize = 2;

/// The means for one call.
#[derive(Debug, PartialEq)]
pub struct Row {
    pub nanoseconds: f64,
    /// How many calls were timed together.
    pub sample_size: f64,
    /// Their count and their bytes, with those that grew, if there were any.
    pub allocations: Option<[f64; 2]>,
}

/// The full name of each benchmark in the table, and whether it is ignored. Two spaces end a name, and
/// a benchmark's own output comes after them.
pub fn leaves(printed: &str) -> Vec<(String, bool)> {
    let (mut leaves, mut path) = (Vec::new(), Vec::new());
    for line in printed.lines() {
        let rest = line.trim_start_matches([' ', '│']);
        let branch = rest.strip_prefix("├─ ").or(rest.strip_prefix("╰─ "));
        let Some((name, after)) = branch.unwrap_or(line).split_once("  ") else { continue };
        let Some(branch) = branch else {
            if after.trim_start().starts_with("fastest ") {
                path = vec![name];
            }
            continue;
        };
        let depth = (line.chars().count() - branch.chars().count()) / 3;
        if path.len() > 1 && depth >= path.len() {
            leaves.pop();
        }
        path.truncate(depth);
        path.push(name);
        leaves.push((path.join("::"), after.trim_start().starts_with("(ignored)")));
    }
    leaves
}

/// The results, if they are those of exactly one benchmark.
pub fn only_row(printed: &str) -> Option<Row> {
    let lines = Vec::from_iter(printed.lines());
    let mut rows = lines.iter().filter_map(|line| {
        let (mean, unit) = cell(line, MEAN)?.split_once(' ')?;
        let unit = nanoseconds_in(unit).or((unit == "m").then_some(60e9))?;
        let [calls, samples] = [0, 1].map(|at| cell(line, at)?.parse::<f64>().ok());
        Some((mean.parse::<f64>().ok()? * unit, calls? / samples.filter(|it| *it > 0.0)?))
    });
    let (nanoseconds, sample_size) = rows.next().filter(|_| rows.next().is_none())?;
    let tallies = lines.windows(3).filter(|it| {
        let label = it[0].trim_start_matches([' ', '│']);
        label.starts_with("alloc:") || label.starts_with("grow:")
    });
    let tallies = tallies.filter_map(|it| {
        Some([cell(it[1], MEAN)?.parse::<f64>().ok()?, bytes(cell(it[2], MEAN)?)?])
    });
    let allocations = tallies.reduce(|sum, more| [sum[0] + more[0], sum[1] + more[1]]);
    Some(Row { nanoseconds, sample_size, allocations })
}

fn cell(line: &str, from_end: usize) -> Option<&str> {
    line.rsplit('│').nth(from_end).map(str::trim)
}

fn bytes(cell: &str) -> Option<f64> {
    let (number, unit) = cell.split_once(' ')?;
    let power = "BKMGT".find(unit.chars().next()?)? as i32;
    Some(
        number.parse::<f64>().ok()?
            * if unit.contains('i') { 1024f64 } else { 1000f64 }.powi(power),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_are_named_by_their_paths_whatever_else_is_printed() {
        let tree = "loading\nb  fastest │\n├─ add  setting up\n\n1 ns │\n├─ sort  │\n│  ├─ 1  1 ns\n│  ╰─ 2  │\n│     ├─ t=1  1 ns\n\
                    │     ╰─ t=2  1 ns\n╰─ z  (ignored) │\n\nlib  fastest │\n╰─ f  1 ns\n\n";
        let expected =
            ["b::add", "b::sort::1", "b::sort::2::t=1", "b::sort::2::t=2", "b::z", "lib::f"];
        assert_eq!(leaves(tree), expected.map(|name| (name.to_owned(), name == "b::z")));
    }

    #[test]
    fn a_row_has_its_mean_and_what_it_allocated_and_grew() {
        let row = "╰─ f  1 µs │ 9 µs │ 2 µs │ 2.5 µs │ 100 │ 400\n";
        let tally = |label, count, size| {
            format!(
                "   {label} │ │ │ │ │\n   1 │ 1 │ 1 │ {count} │ │\n   1 B │ 1 B │ 1 B │ {size} │ │\n"
            )
        };
        let tallies = [
            tally("max alloc:", 9, "9 B"),
            tally("alloc:", 2, "1.5 KB"),
            tally("dealloc:", 9, "9 B"),
            tally("grow:", 1, "1 KiB"),
        ];
        let expected =
            Row { nanoseconds: 2500.0, sample_size: 4.0, allocations: Some([3.0, 2524.0]) };
        assert_eq!(only_row(&(row.to_owned() + &tallies.concat())), Some(expected));
        assert_eq!(only_row(&row.repeat(2)), None);
    }
}
