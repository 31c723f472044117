//! How far one estimate lies from another that was made from other samples.

/// An estimate with its interval.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub centre: f64,
    pub interval: [f64; 2],
}

/// The interval of `later` less `earlier`, at about the level that theirs have.
///
/// Errors of independent estimates add as squares, and each interval tells its estimate's error to
/// either side. This is the method of variance estimates recovery (Zou and Donner, 2008).
pub fn shift(earlier: Estimate, later: Estimate) -> [f64; 2] {
    let reach = |it: Estimate| [it.centre - it.interval[0], it.interval[1] - it.centre];
    let ([earlier_down, earlier_up], [later_down, later_up]) = (reach(earlier), reach(later));
    let centre = later.centre - earlier.centre;
    [centre - libm::hypot(later_down, earlier_up), centre + libm::hypot(later_up, earlier_down)]
}
