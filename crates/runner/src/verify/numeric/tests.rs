use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// What a file holds, and how it is read.
#[derive(Clone, Debug)]
struct Data(Vec<u8>, Encoding);

fn text(text: &str) -> Data {
    Data(text.into(), Encoding::Text)
}

fn raw<const N: usize>(dtype: Dtype, elements: impl IntoIterator<Item = [u8; N]>) -> Data {
    Data(elements.into_iter().flatten().collect(), Encoding::Raw(dtype))
}

fn singles(values: &[f32]) -> Data {
    raw(Dtype::F32, values.iter().map(|value| value.to_le_bytes()))
}

fn fixture(name: &str) -> Data {
    let path = format!("{}/../../tests/fixtures/npy/{name}.npy", env!("CARGO_MANIFEST_DIR"));
    Data(std::fs::read(path).unwrap(), Encoding::Npy)
}

fn npy(header: &str, data: &[u8]) -> Data {
    let length = (header.len() as u16).to_le_bytes();
    Data([b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat(), Encoding::Npy)
}

fn within(actual: &Data, expected: &Data, atol: f64, rtol: f64) -> Comparison {
    let dir = tempfile::tempdir().unwrap();
    let array = |name, Data(bytes, encoding): &Data| {
        let path = dir.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        Array { path, encoding: *encoding, buffer: Some((Dtype::F32, vec![2, 2])) }
    };
    compare(&array("actual", actual), &array("expected", expected), atol, rtol).unwrap()
}

#[track_caller]
fn equal(actual: &Data, expected: &Data, elements: u64) {
    assert_eq!(within(actual, expected, 0.0, 0.0), Comparison { elements, ..Default::default() });
}

#[track_caller]
fn fails(actual: &Data, expected: &Data, why: &str) {
    let problem = within(actual, expected, 0.0, 0.0).problem.expect("a problem").rendered();
    assert!(problem.contains(why), "{problem}");
}

#[test]
fn a_failure_gives_the_count_the_worst_index_and_both_values() {
    let actual = Data(singles(&[1.25, 1001.0, 3.5, 4.0]).0, Encoding::Buffer);
    let found = within(&actual, &text("1 1000 3 4"), 0.125, 0.001);
    let problem = "2 of 4 elements are out of tolerance (atol 0.125, rtol 0.001); \
        the worst is element 2 at [1, 0]: 3.5, expected 3";
    let problem = Some(problem.into());
    assert_eq!(
        found,
        Comparison { elements: 4, mismatches: 2, max_error: 1.0, problem, ..found.clone() }
    );
}

#[test]
fn the_tolerance_is_inclusive_and_relative_to_what_is_expected() {
    assert_eq!(within(&text("1"), &text("2"), 0.0, 0.5).mismatches, 0);
    assert_eq!(within(&text("2"), &text("1"), 0.0, 0.5).mismatches, 1);
}

#[test]
fn what_is_not_finite_never_passes() {
    let both = singles(&[1.0, f32::INFINITY, f32::NAN]);
    fails(&both, &both, "2 of 3 elements are not finite; the worst is element 1: inf");
    fails(&text("9 -NaN"), &text("1 2"), "element 1 on line 1: NaN, expected 2");
    assert_eq!(within(&text("1e308"), &text("-1e308"), 0.0, 0.0).max_error, f64::MAX);
}

#[test]
fn wide_integers_are_exact() {
    let largest = raw(Dtype::U64, [u64::MAX.to_le_bytes()]);
    equal(&largest, &text("18446744073709551615"), 1);
    fails(&largest, &text("18446744073709551614"), "551615, expected 18446744073709551614");
    fails(&raw(Dtype::I64, [(-1i64).to_le_bytes()]), &largest, ": -1, expected");
}

#[test]
fn narrow_types_keep_their_signs() {
    equal(&raw(Dtype::F16, [[0x00, 0xbe]]), &text("-1.5"), 1);
    equal(&raw(Dtype::Bf16, [[0xc0, 0xbf]]), &text("-1.5"), 1);
    equal(&raw(Dtype::I8, [[0xfe]]), &raw(Dtype::I32, [(-2i32).to_le_bytes()]), 1);
    equal(&raw(Dtype::I16, [[0xfe, 0xff]]), &text("-2"), 1);
    equal(&raw(Dtype::U16, [[0xfe, 0xff]]), &text("65534"), 1);
}

#[test]
fn lengths_and_shapes_must_agree() {
    fails(&singles(&[1.0]), &text("1 2 3"), "the output has 1 element, expected 3");
    fails(&singles(&[1.0, 2.0]), &singles(&[]), "the output has 2 elements, expected 0");
    fails(&fixture("flat"), &fixture("f4"), "the shape is [24], expected [2, 3, 4]");
    fails(&raw(Dtype::F32, [[0; 5]]), &text("0"), "5 bytes of data, which is not a whole number");
    let mut cut = fixture("f4");
    cut.0.pop();
    fails(&cut, &fixture("f4"), "95 bytes of data, but f32 of shape [2, 3, 4] takes 96");
}

#[test]
fn what_numpy_writes_is_read() {
    let counting = singles(&std::array::from_fn::<_, 24, _>(|i| i as f32));
    for name in
        ["f2-version-2", "u1-version-3", "f8-big-endian", "i2-big-endian-fortran", "f4-fortran"]
    {
        equal(&fixture(name), &fixture("f4"), 24);
        equal(&counting, &fixture(name), 24);
    }
    equal(&fixture("scalar"), &text("-2.5"), 1);
    equal(&fixture("empty"), &singles(&[]), 0);
    equal(&fixture("bool"), &text("[1, 0, 1]"), 3);
}

#[test]
fn other_arrays_are_refused_by_name() {
    for name in ["complex", "strings", "dates", "records"] {
        fails(&fixture(name), &text("1"), name);
    }
    fails(&text("1"), &Data(b"PK\x03\x04....".into(), Encoding::Npy), "an .npz archive");
    fails(&npy("{'descr': '<f4', 'shape': (1,)}", &[0; 4]), &text("0"), "`fortran_order`");
}

#[test]
fn fortran_order_is_undone_across_windows() {
    let (rows, columns) = (701u32, 400);
    let stored = (0..rows * columns).map(|i| (i % rows * columns + i / rows).to_le_bytes());
    let header =
        format!("{{'descr': '<u4', 'fortran_order': True, 'shape': ({rows}L, {columns}L)}}");
    let counting = raw(Dtype::U32, (0..rows * columns).map(u32::to_le_bytes));
    equal(&npy(&header, &raw(Dtype::U32, stored).0), &counting, (rows * columns).into());
}

#[test]
fn words_between_numbers_must_be_equal() {
    equal(&text("x=[1.50, -2e3]\r\n"), &text("x = [ +1.5,-2000 ]"), 2);
    fails(&text("a 1\nsum 2"), &text("a 1\nmean 2"), "line 2 has `sum`, expected `mean`");
    fails(&text("12abc"), &text("12"), "`12abc`, expected `12`");
    fails(&text("1,5"), &text("1.5"), "has `,`, expected the end of the text");
    let long = "7".repeat(100_000);
    equal(&text(&long), &text(&long), 0);
    fails(&text(&format!("{long}1")), &text(&format!("{long}2")), "777...`");
}

fn any_data() -> impl Strategy<Value = Data> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..50);
    let encodings = [Dtype::F16, Dtype::F64, Dtype::I64, Dtype::U8].map(Encoding::Raw);
    let encodings = [&encodings[..], &[Encoding::Npy, Encoding::Text, Encoding::Buffer]].concat();
    let header = "\\{'descr': '[<>|]?[fiubcé][1248]', 'fortran_order': (True|False), \
        'shape': \\((([0-3]|[0-9]{19}), ){0,4}\\)\\}";
    prop_oneof![
        (bytes(), prop::sample::select(encodings)).prop_map(|(bytes, how)| Data(bytes, how)),
        "([-+]?[0-9]{1,40}(\\.|e[0-9]{1,3})?[ ,\n]|nan |é){0,6}".prop_map(|words| text(&words)),
        (header, bytes()).prop_map(|(header, data)| npy(&header, &data)),
        (0..128usize, any::<u8>()).prop_map(|(place, byte)| {
            let mut damaged = fixture("f4-fortran");
            damaged.0[place] = byte;
            damaged
        }),
    ]
}

fn is_consistent(actual: &Data, expected: &Data) {
    for found in [within(actual, expected, 0.5, 0.5), within(expected, actual, 0.0, 0.0)] {
        assert!(found.mismatches <= found.elements && found.max_error.is_finite());
        assert!(found.mismatches == 0 || found.problem.is_some());
        let problem = found.problem.unwrap_or_default().rendered();
        assert_eq!(oneknob_format::text::plain_lines(&problem), problem);
    }
    let itself = within(actual, actual, 0.0, 0.0);
    let excused =
        |why: &str| ["not finite", "cannot be read", "not text"].iter().any(|it| why.contains(it));
    assert!(
        itself.max_error == 0.0 && itself.problem.as_ref().is_none_or(|it| excused(&it.message)),
        "{itself:?}"
    );
}

#[test]
fn fuzz_of_npy_files() {
    let names = "f4 f4-fortran f2-version-2 u1-version-3 i2-big-endian-fortran scalar empty bool";
    let files: Vec<_> = names.split(' ').map(|name| fixture(name).0).collect();
    let words = ["(", ")", ",", ", 1", ", 0", "'", "L", "True", "<u8", ">f8", "é", "\x1b", "\0"];
    crate::mutation::mutants(&files, &words, 300, |index, bytes| {
        let mut bytes = bytes.to_vec();
        // An edit moves the end of the header, and with the old length few would get past it.
        let end = bytes.iter().skip(10).position(|&byte| byte == b'\n');
        if let Some(end) = end.filter(|_| bytes[6] == 1 && bytes.len() % 4 > 0) {
            bytes[8..10].copy_from_slice(&(end as u16 + 1).to_le_bytes());
        }
        is_consistent(&Data(bytes, Encoding::Npy), &Data(files[index].clone(), Encoding::Npy));
    });
}

#[test]
fn fuzz_of_numbers_in_text() {
    let texts = ["1 -2 3 4", "x = [1.50, -2e3]\r\nsum 18446744073709551615\n", "é,0.5;1e-9\t+7"];
    let words = ["-", "+", ".", "e", "e-", ",", " ", "\n", "nan", "_", "é", "\x1b", "\u{202e}"];
    crate::mutation::mutants(&texts, &words, 300, |index, bytes| {
        let damaged = Data(bytes.to_vec(), Encoding::Text);
        is_consistent(&damaged, &text(texts[index]));
        is_consistent(&damaged, &raw(Dtype::I8, [[1], [0xfe], [3], [4]]));
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_input_gets_a_consistent_answer(actual in any_data(), expected in any_data()) {
        is_consistent(&actual, &expected);
    }
}
