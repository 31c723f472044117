//! The variants that one table stands for: one for `set`, and many for a sweep, a grid or a screen.

use std::collections::BTreeMap;

use oneknob_format::records::Value;

use super::values::{text_of, words_of};
use crate::manifest::{self, At, Problems, limits};

pub type Settings<'m> = BTreeMap<&'m str, At<&'m Value>>;

/// One knob, and the values that it takes beside its base's.
pub struct Axis<'m> {
    pub knob: &'m str,
    pub values: Vec<At<&'m Value>>,
}

/// For each axis, 0 for the base's value, or the number of one of its own from 1.
pub type Point = Vec<usize>;

/// The knobs that a table sweeps or crosses, in the order written. Empty for any other table, and
/// `None` after a problem.
pub fn axes<'m>(written: &'m manifest::Arm, problems: &mut Problems) -> Option<Vec<Axis<'m>>> {
    let (key, knobs) = match written.keys.has("sweep") {
        true => ("sweep", &written.sweep),
        false if written.keys.has("grid") => ("grid", &written.grid),
        false => return Some(Vec::new()),
    };
    let mut knobs = Vec::from_iter(knobs);
    knobs.sort_by_key(|(_, at)| at.span);
    let axis = |(knob, at): (&'m String, &'m At<Value>)| match &at.value {
        Value::List(values) if !values.is_empty() => {
            let values = values.iter().map(|value| At { value, span: at.span });
            Some(Axis { knob, values: values.collect() })
        }
        _ => None,
    };
    let axes: Option<Vec<Axis>> = knobs.into_iter().map(axis).collect();
    let axes = axes.filter(|axes| axes.len() == 1 || key == "grid" && axes.len() > 1);
    if axes.is_none() {
        let (message, help) = match key {
            "sweep" => (
                "`sweep` takes one knob with a list of values",
                "write `sweep = { threads = [2, 4, 8] }`; `grid` crosses several knobs",
            ),
            _ => (
                "`grid` takes knobs, each with a list of values",
                "write `grid = { opt = [\"-O3\"], lto = [\"-flto\"] }`",
            ),
        };
        problems.error(written.keys.span_of(key), message, help);
    }
    axes
}

/// The knobs of a screen, each with its one value. `in_base` gives a knob's other value.
pub fn screened<'m>(
    written: &'m manifest::Arm,
    in_base: impl Fn(&str) -> Option<&'m Value>,
    problems: &mut Problems,
) -> Option<Vec<Axis<'m>>> {
    let (errors, span) = (problems.errors(), written.keys.span_of("screen"));
    let mut knobs = Vec::from_iter(&written.screen);
    knobs.sort_by_key(|(_, at)| at.span);
    if knobs.len() < 2 {
        let help = "write `screen = { opt = \"-O3\", lto = \"-flto\" }`; `set` turns one knob";
        problems.error(span, "a screen needs two knobs or more", help);
    } else if 2 * knobs.len() > limits::ARMS {
        let message = format!("a screen of {} knobs is over the limit of arms", knobs.len());
        problems.error(span, message, "split it into several studies");
    }
    for (knob, at) in &knobs {
        if in_base(knob).is_some_and(|own| words_of(own) == words_of(at)) {
            let help = "give it the other value that is to be tried, or take it out of the screen";
            problems.error(at.span, format!("`{knob}` has this value in the base too"), help);
        }
    }
    let axis = |(knob, at): (&'m String, &'m At<Value>)| Axis {
        knob,
        values: vec![At { value: &at.value, span: at.span }],
    };
    (problems.errors() == errors).then(|| knobs.into_iter().map(axis).collect())
}

/// The points of a two-level fraction of resolution IV for so many knobs, less the base's.
///
/// The points are numbered in binary. Each knob gets a mask with an odd number of bits, and is turned
/// where an odd number of those is set. Two such masks add up to an even one, so no knob goes with a
/// pair of others.
pub fn fraction(knobs: usize) -> Vec<Point> {
    let size = (2 * knobs).next_power_of_two();
    let mut masks = Vec::from_iter((1..size).filter(|mask| mask.count_ones() % 2 == 1));
    // Single bits make all points differ. After them, fuller masks leave fewer pairs alike.
    masks.sort_by_key(|mask| (mask.count_ones() > 1, mask.count_zeros()));
    let level = |number: usize, mask: &usize| (number & mask).count_ones() as usize % 2;
    (1..size).map(|number| masks[..knobs].iter().map(|it| level(number, it)).collect()).collect()
}

impl Axis<'_> {
    /// A grid has the base's value anyway, so listing it adds nothing.
    pub fn drop_value(&mut self, base: &Value) {
        self.values.retain(|value| words_of(value) != words_of(base));
    }
}

/// Every point but the base's, with the last axis changing fastest. There is one more than the
/// limit of arms at most.
pub fn points(axes: &[Axis]) -> Vec<Point> {
    let next = |point: &Point| {
        let mut next = point.clone();
        let axis = (0..axes.len()).rfind(|axis| point[*axis] < axes[*axis].values.len())?;
        next[axis] += 1;
        next[axis + 1..].fill(0);
        Some(next)
    };
    std::iter::successors(Some(vec![0; axes.len()]), next).skip(1).take(limits::ARMS + 1).collect()
}

/// The axes on which a point differs from the base.
pub fn moved(point: &Point) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..point.len()).filter(|axis| point[*axis] > 0)
}

/// The point with these axes back at the base's values.
pub fn without(point: &Point, axes: &[usize]) -> Point {
    let mut point = point.clone();
    axes.iter().for_each(|axis| point[*axis] = 0);
    point
}

pub fn settings<'m>(axes: &[Axis<'m>], point: &Point) -> Settings<'m> {
    moved(point).map(|axis| (axes[axis].knob, axes[axis].values[point[axis] - 1])).collect()
}

/// `TABLE=VALUE` in a sweep, and `TABLE:KNOB=VALUE,KNOB=VALUE` in a grid.
pub fn name(table: &str, is_grid: bool, axes: &[Axis], point: &Point) -> String {
    let value = |axis: usize| text_of(&axes[axis].values[point[axis] - 1]);
    if !is_grid {
        return format!("{table}={}", value(0));
    }
    let settings = moved(point).map(|axis| format!("{}={}", axes[axis].knob, value(axis)));
    format!("{table}:{}", Vec::from_iter(settings).join(","))
}

#[test]
fn in_a_fraction_any_three_knobs_take_all_their_combinations_equally_often() {
    for (knobs, size) in [(3, 8), (4, 8), (5, 16), (8, 16), (9, 32), (17, 64)] {
        let points = [vec![vec![0; knobs]], fraction(knobs)].concat();
        assert_eq!(std::collections::BTreeSet::from_iter(&points).len(), size);
        for (a, b) in (0..knobs).flat_map(|a| (0..a).map(move |b| (a, b))) {
            for c in 0..b {
                let mut counts = [0; 8];
                points.iter().for_each(|it| counts[4 * it[a] + 2 * it[b] + it[c]] += 1);
                assert_eq!(counts, [size / 8; 8]);
            }
        }
    }
}
