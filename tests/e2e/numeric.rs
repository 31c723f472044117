//! `compare = "numeric"` on what processes write.

use crate::support::{Ran, Space, TWO_ARMS};

/// Each arm writes `data/a` or `data/b` to `output`, which `rule` judges.
fn study(a: &[u8], b: &[u8], output: &str, rule: &str) -> (Space, Ran) {
    let space = Space::new();
    space.write("data/a", a);
    space.write("data/b", b);
    space.write("data/expected.npy", include_bytes!("../fixtures/npy/f8-big-endian.npy"));
    let measure = match output {
        "stdout" => "command = 'cat {{source.data}}/{{knob.k}}'".to_owned(),
        _ => format!(
            "shell = 'cat {{{{source.data}}}}/{{{{knob.k}}}} > {output}'\noutputs = ['{output}']"
        ),
    };
    let ran = space.run(&format!(
        "{TWO_ARMS}[sources.data]\npath = 'data'\n[replay]\nrounds = 2\n[measure]\n{measure}
        [[verify]]\noutput = '{output}'\ncompare = 'numeric'\n{rule}"
    ));
    space.oneknob(&["audit", "out"]).exits(0);
    (space, ran)
}

fn counting(last: f32) -> Vec<u8> {
    (0..23u8).map(f32::from).chain([last]).flat_map(f32::to_le_bytes).collect()
}

const EXPECTED: &str = "expected = '{{source.data}}/expected.npy'\natol = 0.25";

#[test]
fn numbers_in_text_may_differ_within_the_tolerance_and_words_may_not() {
    let text = |other: &str| study(b"sum=1.5, n=3\n", other.as_bytes(), "stdout", "atol = 0.25");
    let (space, ran) = text("sum=1.75e0, n=3\n");
    ran.exits(0);
    let visits = space.visits("replay");
    let found = &visits.iter().find(|visit| visit["arm"] == "on").unwrap()["checks"][0]["found"];
    assert_eq!(
        found["numeric"],
        serde_json::json!({"elements": 2, "mismatches": 0, "max_error": 0.25})
    );
    text("sum=2, n=3\n").1.exits(3).says("element 0 on line 1: 2, expected 1.5");
    text("mean=1.5, n=3\n").1.exits(3).says("`mean`, expected `sum`");
}

#[test]
fn a_raw_array_is_held_against_an_npy_oracle() {
    let raw = |other: &[u8]| study(&counting(23.0), other, "r.f32", EXPECTED).1;
    raw(&counting(23.125)).exits(0);
    raw(&counting(24.0)).exits(3).says("element 23 at [1, 2, 3]: 24.0, expected 23.0");
    raw(&counting(23.0)[..92]).exits(3).says("23 elements, expected 24");
}

#[test]
fn npy_outputs_agree_in_any_storage_order_but_not_in_any_shape() {
    let npy = |other: &[u8]| study(include_bytes!("../fixtures/npy/f4.npy"), other, "r.npy", "").1;
    npy(include_bytes!("../fixtures/npy/i2-big-endian-fortran.npy")).exits(0);
    npy(include_bytes!("../fixtures/npy/flat.npy")).exits(3).says("[24], expected [2, 3, 4]");
    npy(include_bytes!("../fixtures/npy/complex.npy")).exits(3).says("complex numbers");
}

#[test]
fn a_nan_in_both_arms_fails() {
    study(&counting(f32::NAN), &counting(f32::NAN), "r.f32", "").1.exits(3).says("not finite");
}

#[test]
fn an_array_is_never_read_as_a_text_with_no_numbers() {
    let nans = f32::NAN.to_le_bytes().repeat(8);
    study(&nans, &nans, "out.bin", "").1.exits(3).says("name an array after its type");
    study(&nans, &nans, "out.bin", "warn = true").1.exits(0).says("is not text");
}

#[test]
fn with_no_rule_numbers_that_differ_show_their_largest_error() {
    let run = |a: &[u8], b: &[u8], output: &str| {
        let space = Space::new();
        space.write("data/a", a);
        space.write("data/b", b);
        let measure = format!(
            "shell = 'cat {{{{source.data}}}}/{{{{knob.k}}}} > {output}'\noutputs = '{output}'"
        );
        space
            .run(&format!("{TWO_ARMS}[sources.data]\npath = 'data'\n[measure]\n{measure}"))
            .exits(3)
    };
    run(&counting(23.0), &counting(23.5), "x.f32")
        .says("1 of 24 elements differ; the largest error is 5.00e-1, and the worst is element 23: 23.5")
        .says("`rtol`")
        .never_says("from there");
    run(b"x 1.01 2", b"x 1.02 2.25", "x.txt")
        .says("2 of 2 elements differ; the largest error is 2.50e-1");
    run(b"x 1", b"y 2", "x.txt").says("first at byte 0").never_says("largest error");
}
