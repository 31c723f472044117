use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

fn count(criterion: &mut Criterion) {
    let most_frequent = match std::env::var("MAP").as_deref() {
        Ok("hash") => word_count::with_hash,
        _ => word_count::with_tree,
    };
    let mut group = criterion.benchmark_group("count");
    for distinct in [4, 250] {
        let words: Vec<_> = (0..1000).map(|i| format!("w{}", i * 7 % distinct)).collect();
        let text = words.join(" ");
        assert_eq!(most_frequent(&text), 1000 / distinct);
        group.bench_function(format!("{distinct} distinct"), |bencher| {
            bencher.iter(|| most_frequent(black_box(&text)));
        });
    }
    group.finish();
}

// A quarter of a second is long enough for a visit, since oneknob makes many and does the statistics.
criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(250))
        .sample_size(10)
        .nresamples(1001);
    targets = count
}
criterion_main!(benches);
