//! Real files conform to the schemas in `schemas/`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{REPOSITORY, Space, TWO_ARMS};

const DOCUMENTS: [&str; 6] = ["plan", "run", "schedule", "results", "audit", "provenance"];
const JOURNALS: [&str; 2] = ["tasks", "visits"];

fn stored(name: &str) -> PathBuf {
    Path::new(REPOSITORY).join(format!("schemas/{name}.json"))
}

pub fn schema(name: &str) -> Value {
    serde_json::from_slice(&fs::read(stored(name)).unwrap()).unwrap()
}

#[track_caller]
fn assert_conform(name: &str, documents: &[Value]) {
    let validator = jsonschema::validator_for(&schema(name)).unwrap();
    assert!(!documents.is_empty() && !validator.is_valid(&json!({ "schema": 1 })), "{name}");
    for document in documents {
        if let Err(error) = validator.validate(document) {
            panic!("{name}: {error} at {}", error.instance_path());
        }
    }
}

#[test]
fn each_stored_schema_is_printed() {
    let space = Space::new();
    for path in fs::read_dir(stored("plan").parent().unwrap()).unwrap().map(|it| it.unwrap().path())
    {
        let printed = space.oneknob(&["schema", path.file_stem().unwrap().to_str().unwrap()]);
        assert_eq!(printed.exits(0).stdout, fs::read_to_string(path).unwrap());
    }
}

#[test]
#[ignore = "needs ajv and ajv-formats on NODE_PATH"]
fn every_schema_compiles_in_ajvs_strict_mode() {
    let space = Space::new();
    for name in [&DOCUMENTS[..], &JOURNALS, &["manifest", "omitted", "call", "bisect"]].concat() {
        space.write(&format!("{name}.json"), space.oneknob(&["schema", name]).exits(0).stdout);
    }
    space.write(
        "compile.cjs",
        "for (const file of process.argv.slice(2)) {
            const schema = require(`./${file}`);
            const Ajv = require(schema.$schema.includes('2020') ? 'ajv/dist/2020' : 'ajv');
            require('ajv-formats')(new Ajv({ strict: true })).compile(schema);
        }",
    );
    space.sh("node compile.cjs *.json");
}

#[test]
fn complete_and_failed_cohorts_conform() {
    for (script, code) in [("cat in", 0), ("false", 3)] {
        let space = Space::new();
        space.write("data/in", "text");
        let study = format!(
            "{TWO_ARMS}[sources.data]\npath = 'data'\n[tools.sh]\npath = 'sh'\n\
             [steps.copy]\nsource = 'data'\nshell = '{script}'\n[replay]\nrounds = 12\n\
             [measure]\ncommand = 'cat {{{{step.copy}}}}/in'\nenv.K = '{{{{knob.k}}}}'\n"
        );
        space.run(&study).exits(code);
        for name in DOCUMENTS {
            assert_conform(name, &[space.json(&format!("out/{name}.json"))]);
        }
        assert_conform("tasks", &space.json_lines("out/tasks.jsonl"));
        if code == 0 {
            assert_conform("visits", &space.json_lines("out/visits.jsonl"));
            space.oneknob(&["pack", "out", "--out", "p.tar.zst", "--omit-logs"]).exits(0);
            space.oneknob(&["unpack", "p.tar.zst", "--out", "part"]).exits(0);
            assert_conform("omitted", &[space.json("part/omitted.json")]);
        }
    }
    let buffers = json!({ "t": { "role": "scratch", "dtype": "f32", "shape": [8] } });
    assert_conform("call", &[json!({ "entry": "f", "args": ["t", 8], "buffers": buffers })]);
}

#[test]
fn shipped_manifests_conform() {
    let root = Path::new(REPOSITORY);
    let files =
        ["examples", "experiments", "src/cli"].map(|dir| walkdir::WalkDir::new(root.join(dir)));
    let paths = files.into_iter().flatten().map(|entry| entry.unwrap().path().to_owned());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml"));
    let tables =
        paths.map(|path| toml::from_str::<Value>(&fs::read_to_string(path).unwrap()).unwrap());
    assert_conform("manifest", &Vec::from_iter(tables.filter(|table| table.get("arms").is_some())));
}

/// Every table with fixed keys that a schema describes: its dotted path, and those keys.
fn tables(schema: &Value, path: &str, found: &mut Vec<(String, Vec<String>)>) {
    if let Some(properties) = schema["properties"].as_object() {
        found.push((path.to_owned(), properties.keys().cloned().collect()));
        properties.iter().for_each(|(key, of)| tables(of, &format!("{path}{key}."), found));
    }
    if schema["additionalProperties"].is_object() {
        tables(&schema["additionalProperties"], &format!("{path}name."), found);
    }
    schema["anyOf"].as_array().into_iter().flatten().for_each(|of| tables(of, path, found));
}

#[test]
fn the_schema_the_reader_and_the_manual_know_the_same_keys() {
    let manual = fs::read_to_string(Path::new(REPOSITORY).join("docs/manifest.md")).unwrap();
    let (space, mut found) = (Space::new(), Vec::new());
    tables(&schema("manifest"), "", &mut found);
    assert!(found.len() > 15);
    for (path, keys) in found {
        // The reader answers a key that is like no other with all that it knows.
        space.manifest(&format!("{path}zzzzzz = 1"));
        let said = space.oneknob(&["check", "study.toml"]).exits(2).stderr;
        let listed = said.lines().find_map(|line| line.split_once("the keys here are "));
        let mut known = Vec::from_iter(listed.unwrap().1.split('`').skip(1).step_by(2));
        known.sort_unstable();
        assert_eq!(known, keys, "{path}");
        for key in keys {
            let forms = ["`KEY`", "`KEY =", "[KEY]", "[KEY.", ".KEY]"]
                .map(|form| form.replace("KEY", &key));
            assert!(
                forms.iter().any(|form| manual.contains(form)),
                "{path}{key} is not documented"
            );
        }
    }
}
