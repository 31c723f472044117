//! Warming up, and choosing the number of calls in a batch.

/// Calls that take longer than this need not be many.
const SLOW_CALL_NS: u64 = 1_000_000_000;

/// How long a visit is meant to be.
#[derive(Clone, Copy)]
pub struct Pace {
    pub warmup_ns: u64,
    pub sample_time_ns: u64,
    pub samples: u32,
    /// In the warm-up, and in all batches together.
    pub min_calls: u32,
}

impl Pace {
    /// `batch` makes that many calls and returns the nanoseconds that they took; `one_call` is what
    /// a single call took before. Returns the calls in a timed batch.
    pub fn calibrate<E>(
        self,
        one_call: u64,
        mut batch: impl FnMut(u64) -> Result<u64, E>,
    ) -> Result<u64, E> {
        let min_calls = |(calls, took): (u64, u64)| match took / calls {
            ..=SLOW_CALL_NS => u64::from(self.min_calls),
            _ => 1,
        };
        let mut latest = (1, one_call);
        let (mut made, mut spent) = latest;
        while spent < self.warmup_ns || self.warmup_ns > 0 && made < min_calls(latest) {
            // Grow quickly, but do not run far beyond the time that is left.
            let (calls, took) = latest;
            let left = self.warmup_ns.saturating_sub(spent);
            let fitting = u128::from(left) * u128::from(calls) / u128::from(took.max(1));
            let calls = fitting.clamp(1, u128::from(calls) * 2) as u64;
            latest = (calls, batch(calls)?);
            (made, spent) = (made + calls, spent + latest.1.max(1));
        }
        let least = self.sample_time_ns.max(1);
        let mut calls = 1;
        loop {
            let took = batch(calls)?;
            // One batch may be long only through an interruption or a rare slow call, so the one
            // before must agree.
            let foreseen = u128::from(latest.1) * u128::from(calls) / u128::from(latest.0);
            if took >= least && foreseen >= u128::from(least) {
                let wanted = min_calls(latest).max(min_calls((calls, took)));
                return Ok(calls.max(wanted.div_ceil(self.samples.into())));
            }
            latest = (calls, took);
            calls *= 2;
        }
    }

    /// Whether most batches took under half their time. The calls have then become much quicker
    /// since they were counted out, and are too few to show a long run.
    pub fn was_still_warming(self, batch_ns: &[u64]) -> bool {
        let short = batch_ns.iter().filter(|took| **took < self.sample_time_ns / 2);
        2 * short.count() > batch_ns.len()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    const MS: u64 = 1_000_000;
    const DEFAULT: Pace =
        Pace { warmup_ns: 100 * MS, sample_time_ns: 36 * MS, samples: 7, min_calls: 10 };

    fn calibrate(pace: Pace, one_call: u64, mut batch: impl FnMut(u64) -> u64) -> u64 {
        pace.calibrate(one_call, |calls| Ok::<_, Infallible>(batch(calls))).unwrap()
    }

    fn written(warmup_ns: u64, sample_time_ns: u64) -> Pace {
        Pace { warmup_ns, sample_time_ns, samples: 7, min_calls: 1 }
    }

    /// The untimed calls, the timed calls and their time, where the nth call takes `cost(n)`.
    fn visit(cost: impl Fn(u64) -> u64) -> (u64, u64, u64) {
        let mut made = 1;
        let mut batch = |calls| {
            made += calls;
            (made - calls..made).map(&cost).sum::<u64>()
        };
        let mut calls = calibrate(DEFAULT, cost(0), &mut batch);
        let mut batch_ns = [(); 7].map(|()| batch(calls));
        while DEFAULT.was_still_warming(&batch_ns) {
            calls *= 2;
            batch_ns = [(); 7].map(|()| batch(calls));
        }
        (made - 7 * calls, 7 * calls, batch_ns.iter().sum())
    }

    #[test]
    fn the_warm_up_lasts_its_time_and_then_the_calls_double() {
        let mut batches = Vec::new();
        let calls = calibrate(written(1000, 100), 10, |calls| {
            batches.push(calls);
            calls * 10
        });
        assert_eq!(batches, [2, 4, 8, 16, 32, 37, 1, 2, 4, 8, 16]);
        assert_eq!(calls, 16);
    }

    #[test]
    fn an_interrupted_batch_does_not_end_the_doubling() {
        let batch = |calls| if calls == 2 { 5000 } else { calls * 10 };
        assert_eq!(calibrate(written(0, 100), 10, batch), 16);
    }

    #[test]
    fn a_slow_entry_gets_one_call_and_a_coarse_clock_enough_to_see() {
        assert_eq!(calibrate(written(100, 30), 500, |calls| calls * 500), 1);
        assert_eq!(calibrate(written(0, 0), 0, |calls| calls / 40 * 40), 128);
    }

    #[test]
    fn a_default_visit_makes_ten_calls_unless_one_takes_over_a_second() {
        assert_eq!(visit(|_| 900 * MS), (11, 14, 14 * 900 * MS));
        assert_eq!(visit(|_| 2000 * MS), (2, 7, 7 * 2000 * MS));
    }

    #[test]
    fn a_default_visit_agrees_with_a_long_run() {
        let costs: [&dyn Fn(u64) -> u64; 5] = [
            &|call| if call % 500 == 499 { 20 * MS } else { 10_000 },
            &|call| if call % 100 == 99 { 300 * MS } else { 100_000 },
            &|call| if call % 1000 == 999 { 20 * MS } else { 100_000 },
            &|call| if call == 0 { 3000 * MS } else { 10_000 },
            &|call| if call < 14 { 60 * MS } else { 10_000 },
        ];
        for (index, cost) in costs.into_iter().enumerate() {
            let long_run = (1000..101_000).map(cost).sum::<u64>() as f64 / 1e5;
            let (_, calls, took) = visit(cost);
            let ratio = took as f64 / calls as f64 / long_run;
            assert!((0.9..1.1).contains(&ratio), "cost {index} reads {ratio} of its time");
        }
    }
}
