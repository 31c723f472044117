//! Damaged records give exit 4 and never a panic, and the audit reads arrays as the run does.
//!
//! With `ONEKNOB_FUZZ_SECONDS` set, each test goes on for about that long.

#[path = "../support/mutation.rs"]
mod mutation;

use std::fs;

use serde_json::{Value, json};

use crate::audit_forger::{checked_study, native_study, pointers, reported_study, sha256};
use crate::support::{REPOSITORY, Ran, Space, TWO_ARMS};
use mutation::mutants;

const RECORDS: [&str; 8] = [
    "plan.json",
    "visits.jsonl",
    "schedule.json",
    "results.json",
    "tasks.jsonl",
    "run.json",
    "audit.json",
    "provenance.json",
];

/// Some changes, such as to a step's duration, leave a consistent cohort. Returns whether it passed.
#[track_caller]
fn survives(ran: Ran, what: &str) -> bool {
    assert!(matches!(ran.code, Some(0 | 4)) && ran.stderr.is_empty(), "{what}: {ran:?}");
    ran.code == Some(0)
}

#[test]
fn damaged_bytes_in_a_record_are_named() {
    let space = checked_study();
    let originals = RECORDS.map(|name| space.read(&format!("out/{name}")));
    let words = ["\n", "\"", "{", "}", "[", "]", ",", "null", "../", "\\u0000", "\\ud800"];
    mutants(&originals, &words, 64, |index, bytes| {
        let (name, mut forger) = (RECORDS[index], space.forge());
        forger.put(name, Some(bytes));
        // Only the id vouches for the provenance.
        let id = sha256(&originals[7]);
        let ran = space.oneknob(&["audit", "out", "--expect", &id]);
        if bytes != originals[index].as_bytes() {
            ran.exits(4).says(name);
        }
        drop(forger);
        if name != "provenance.json" {
            survives(space.forge().write(name, bytes).audit(), name);
        }
    });
}

/// Changes one value in a way that the parser is likely to let through.
fn mutate(document: &mut Value, roll: &mut impl FnMut(usize) -> usize) -> String {
    let mut all = pointers(document);
    all.pop();
    let pointer = all.get(roll(all.len().max(1))).cloned().unwrap_or_default();
    let key = |pointer: &str| pointer.rsplit('/').next().map(str::to_owned);
    all.retain(|other| key(other) == key(&pointer));
    let namesake = all.get(roll(all.len().max(1))).and_then(|it| document.pointer(it)).cloned();
    let whole = [0, 1, 2, 3, 63, 64, 65, 127, 128, 1 << 31, u32::MAX.into(), 1 << 62, u64::MAX];
    let real = [0.0, -1.0, 0.5, 1.0, 5e-324, 1e308, -1e308];
    let words =
        ["", "..", "/", "../x", "(", "on", "off", "verify", "replay", "failed", "all", "npy"];
    let value = document.pointer_mut(&pointer).unwrap();
    match (&mut *value, roll(8)) {
        (_, 0 | 1) => *value = namesake.unwrap_or_default(),
        (Value::Number(number), _) if number.is_f64() => *value = json!(real[roll(real.len())]),
        (Value::Number(_) | Value::Null, _) => *value = json!(whole[roll(whole.len())]),
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::String(_), _) => *value = json!(words[roll(words.len())]),
        (Value::Array(items), 2 | 3) => items.truncate(roll(items.len() + 1)),
        (Value::Array(items), 4 | 5) => items.extend_from_within(roll(items.len() + 1)..),
        (Value::Array(items), _) => items.reverse(),
        (Value::Object(fields), _) => fields.retain(|_, _| roll(6) > 0),
    }
    format!("{pointer} = {value}")
}

#[test]
fn well_formed_nonsense_with_mended_hashes_never_panics() {
    let spaces = [checked_study(), reported_study(), native_study()];
    let (mut seed, mut rejected) = (0, 0);
    // Only the loop is needed here: the values are changed, and not the bytes.
    mutants(&[""], &[""], 120, |_, _| {
        seed += 1;
        let mut rolls = 0;
        let mut roll = |sides: usize| {
            rolls += 1;
            usize::from_str_radix(&sha256(format!("{seed} {rolls}"))[..7], 16).unwrap() % sides
        };
        let (mut forger, mut changes) = (spaces[seed % 3].forge(), format!("seed {seed}"));
        for _ in 0..=roll(3) / 2 {
            let name = RECORDS[roll(6).min(roll(6))];
            forger =
                forger.edit(name, |it| changes += &format!(", {name}{}", mutate(it, &mut roll)));
        }
        rejected += usize::from(!survives(forger.audit(), &changes));
    });
    assert!(rejected > seed / 3, "only {rejected} of {seed} were rejected");
}

/// A rule that only warns lets a run go on whatever the files hold. Its audit then passes only if
/// it finds the same counts, largest error and outcome for every pair.
fn both_read_alike(pairs: &[[(&str, Vec<u8>); 2]]) {
    let space = Space::new();
    let mut study = format!(
        "{TWO_ARMS}[sources.files]\npath = 'files'\n[steps.copy]\nsource = 'files'\ncommand = 'true'\n\
         [measure]\ncommand = 'true {{{{knob.k}}}}'\n[replay]\nrounds = 2\n"
    );
    for (index, pair) in pairs.iter().enumerate() {
        study += "[[verify]]\ncompare = 'numeric'\nwarn = true\natol = 0.5\narms = ['on']\n";
        for (key, (extension, bytes)) in ["artifact", "expected"].iter().zip(pair) {
            space.write(&format!("files/{index}-{key}.{extension}"), bytes);
            study += &format!("{key} = '{{{{step.copy}}}}/{index}-{key}.{extension}'\n");
        }
    }
    let ran = space.run(&study);
    let said = space.audit().stdout;
    let disputed = (0..pairs.len()).filter(|index| said.contains(&format!("/{index}-artifact")));
    let disputed: Vec<_> = disputed.map(|at| pairs[at][0].1.escape_ascii().to_string()).collect();
    assert_eq!(ran.code, Some(0), "{}\n{said}\n{}", ran.stderr, disputed.join("\n"));
    assert!(space.json("out/audit.json")["checked"]["checks"].as_u64() >= Some(pairs.len() as u64));
}

#[test]
fn the_audit_reads_numbers_as_the_run_does() {
    let npy =
        |name| ("npy", fs::read(format!("{REPOSITORY}/tests/fixtures/npy/{name}.npy")).unwrap());
    let counting: Vec<String> = (0..24).map(|i| format!("x{i}: {i}.0e0")).collect();
    let long = format!(
        "{} 1 {}5 -170141183460469231731687303715884105728",
        "a".repeat(3000),
        "0".repeat(1022)
    );
    let mut files = [
        "f4",
        "f2-version-2",
        "u1-version-3",
        "f8-big-endian",
        "i2-big-endian-fortran",
        "f4-fortran",
        "flat",
        "scalar",
        "empty",
        "bool",
        "complex",
        "records",
    ]
    .map(npy)
    .to_vec();
    files.extend([("txt", counting.join(",\n").into()), ("txt", long.into())]);
    for (extension, bytes) in [("bf16", 48), ("i8", 24), ("u16", 48), ("i64", 192), ("u64", 192)] {
        files.push((extension, (0..bytes).map(|i: u32| (i * 37) as u8).collect()));
    }
    let crossed = files.iter().flat_map(|a| files.iter().map(|b| [a.clone(), b.clone()]));
    both_read_alike(&crossed.collect::<Vec<_>>());

    let originals: Vec<&[u8]> = files.iter().map(|(_, bytes)| &bytes[..]).collect();
    let mut pairs = Vec::new();
    mutants(
        &originals,
        &["nan", "e", "-", ".", " ", ",", "True", "'", ">", "L"],
        400,
        |index, bytes| {
            pairs.push([(files[index].0, bytes.to_vec()), files[index].clone()]);
            if pairs.len() == 200 {
                both_read_alike(&std::mem::take(&mut pairs));
            }
        },
    );
}
