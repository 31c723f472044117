//! From a probe's comparisons to what the search goes by.

use oneknob_format::records::{Better, Comparison, Link, Verdict};

/// The row as it would be judged with the study's `margin`, which is at most its cohort's.
pub fn link(row: &Comparison, margin: f64) -> Link {
    let edge = 1.0 + margin;
    let verdict = match (row.verdict, row.interval) {
        (Verdict::Equivalent, Some([low, high])) if low < 1.0 / edge || high > edge => {
            match (low > 1.0, high < 1.0, row.better) {
                (false, false, _) => Verdict::Inconclusive,
                (true, _, Better::Lower) | (_, true, Better::Higher) => Verdict::Worse,
                _ => Verdict::Better,
            }
        }
        (verdict, _) => verdict,
    };
    Link { estimate: row.change(), interval: row.change_interval(), verdict }
}

/// The row of the ends to follow: the largest proven loss, or else gain. Without either it is the
/// most doubtful one, so that it is equivalent only if all are.
pub fn pick<'a>(rows: impl Iterator<Item = &'a Comparison>) -> Option<&'a Comparison> {
    let weight = |row: &Comparison| {
        let ends = row.change_interval().map(|ends| ends.map(|end| libm::log(end).abs()));
        let [near, far] = ends.map_or([f64::INFINITY; 2], |ends| oneknob_stats::range(&ends));
        match row.verdict {
            Verdict::Worse => (3, near),
            Verdict::Better => (2, near),
            Verdict::Inconclusive | Verdict::Failed => (1, far),
            Verdict::Equivalent => (0, far),
            Verdict::Untouched => (-1, 0.0),
        }
    };
    let weighed = rows.map(|row| (weight(row), row));
    weighed.min_by(|(a, _), (b, _)| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1))).map(|(_, row)| row)
}
