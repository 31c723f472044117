//! The rankings of sweeps and grids.

use oneknob_format::records::{ArmRole, Group, Pair, Ranking, Verdict};

use super::recompute::{Recomputer, beyond, quotients};
use super::schedule::entrants;
use crate::series::SeriesView;

pub fn rankings(recomputer: &mut Recomputer, view: SeriesView) -> Vec<Ranking> {
    let (plan, series) = (&recomputer.evidence.plan, view.series());
    let view = SeriesView { m: recomputer.ranked_pairs, ..view };
    let rank = |(group, arms): (&Group, Vec<&str>)| {
        let base = view.values(arms[0]);
        let by_ratio = arms.iter().all(|arm| quotients(view.values(arm), base).is_some());
        let mut scored = Vec::from_iter(arms.iter().map(|arm| {
            let own = view.values(arm);
            let score = match quotients(own, base).filter(|_| by_ratio) {
                Some(ratios) => {
                    let found = recomputer.locate_ratio(view, &ratios);
                    let totals = recomputer.totals(view, [own, base], &found);
                    totals.filter(|it| it.interval.is_some()).map_or(found.estimate, |it| it.ratio)
                }
                None => recomputer.locate(view, &beyond(own, base, 0.0)).estimate,
            };
            (view.sign() * score + 0.0, (*arm).to_owned())
        }));
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        let order = Vec::from_iter(scored.into_iter().map(|(_, arm)| arm));
        let mut best = order.clone();
        best.retain(|arm| {
            let mut others = order.iter().filter(|other| *other != arm).map(|it| view.values(it));
            !others.any(|other| recomputer.verdict(view, view.values(arm), other) == Verdict::Worse)
        });
        let far = arms[1..].iter().map(|arm| Pair {
            arm: (*arm).to_owned(),
            against: arms[0].to_owned(),
            role: ArmRole::Reference,
        });
        let far = far.filter(|far| {
            !plan.pairs.iter().any(|it| (&it.arm, &it.against) == (&far.arm, &far.against))
        });
        Ranking {
            group: group.name.clone(),
            case: view.course.case.id.clone(),
            benchmark: series.benchmark.clone(),
            metric: series.metric.clone(),
            arms: order,
            best,
            comparisons: far.map(|pair| recomputer.compare(view, &pair)).collect(),
        }
    };
    entrants(plan, series).filter(|_| view.look.is_some()).map(rank).collect()
}
