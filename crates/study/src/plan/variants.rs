//! The variants that one table stands for: one for `set`, and many for a sweep or a grid.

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
