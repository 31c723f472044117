//! The formats that other tools read, and awkward names in every format.

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::report::{FORMATS, id, reads, report, scripted};
use crate::sources_git::git;
use crate::support::{Space, TWO_ARMS};

pub const AWKWARD: [&str; 7] = [
    "a|b,c",
    "say \"it's\"",
    "two\nlines",
    "</script><script>window.broken=1</script><img src=x>",
    "=1+1",
    "\u{1b}[31mred",
    "日本語の名前がとても長くて一行には収まらない場合でも表は百桁を超えてはいけないし崩れてもいけないのです",
];

/// A study with those names in its cases, its question, a unit and the files of a source.
pub fn run_awkward(space: &Space) {
    for (i, name) in AWKWARD[..6].iter().enumerate() {
        space.write(&format!("files/{}\\{i}", name.replace('/', "")), name);
    }
    space.sh("ln -s nowhere files/link");
    let question = json!(AWKWARD.join(" ")).to_string();
    let manifest = scripted(&json!(AWKWARD).to_string(), 2, "say odd '\"value\": 1'")
        .replace("'Is b quicker?'", &question)
        .replace("'a scripted clock'", &question);
    let more = "[metrics.odd]\nunit = '=<i>|'\n[sources.files]\npath = 'files'\n\
                [steps.look]\ncommand = ['true', '{{source.files}}', '{{case.n}}']\n";
    space.run(&(manifest + more)).exits(0).never_says("\x1b");
}

fn parsed(space: &Space, format: &str) -> Value {
    serde_json::from_str(&report(space, format)).unwrap()
}

fn sheet(space: &Space, format: &str) -> Vec<Vec<String>> {
    let text = report(space, format);
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

#[test]
fn exports_carry_the_figures_in_each_tools_units() {
    let space = Space::new();
    let script = "[ $k = a ] || v=80; say rate \"\\\"value\\\": $((8000 / v))\"";
    let rate = "[metrics.rate]\nunit = 'MB/s'\nbetter = 'higher'\n";
    space.run(&(scripted("['x']", 16, script) + rate)).exits(0);
    let near =
        |value: &Value, to: f64| assert!((value.as_f64().unwrap() - to).abs() < 1e-9, "{value}");

    let json = parsed(&space, "json");
    assert_eq!(json["comparisons"], space.json("out/results.json")["comparisons"]);
    assert_eq!(
        (&json["cohort"], &json["audit"]["passed"]),
        (&json!(id(&space, "out")), &json!(true))
    );

    let results = sheet(&space, "csv");
    let time = results.iter().find(|row| row[2] == "time").unwrap();
    let cell = |name: &str| &time[results[0].iter().position(|head| head == name).unwrap()];
    let cells = ["arm_median", "against_median", "median_ratio", "wins", "verdict"].map(cell);
    assert_eq!(cells, ["80", "100", "0.8", "16", "better"]);

    let samples = sheet(&space, "samples-csv");
    let times = samples.iter().filter(|row| row[2] == "time");
    let taken: Vec<Value> =
        space.visits("replay").iter().map(|visit| visit["arm"].clone()).collect();
    assert_eq!(times.map(|row| json!(row[4])).collect::<Vec<_>>(), taken);

    let go = report(&space, "go");
    assert_eq!(go.matches("\nBenchmarkStudy/x/arm=on\t1\t80000 ns/op\t100 rate-MB/s").count(), 16);
    assert!(go.contains("\nUnit rate-MB/s better=higher\n"), "{go}");

    let bencher = parsed(&space, "bencher");
    let latency = json!({ "value": 8e4, "lower_value": 8e4, "upper_value": 8e4 });
    assert_eq!(bencher["study/x/on"]["latency"], latency);
    near(&bencher["study/x/on against off"]["time-ratio"]["upper_value"], 0.8);

    for (format, metric, unit, ratio) in
        [("github-smaller", "time", "us", 0.8), ("github-bigger", "rate", "MB/s", 1.25)]
    {
        let entries = parsed(&space, format);
        assert_eq!(entries.as_array().unwrap().len(), 3);
        assert_eq!(entries[0]["name"], format!("study/x/off ({metric})"));
        assert!(entries[0]["unit"] == unit && entries[0]["range"].is_string());
        near(&entries[2]["value"], ratio);
    }

    let statement = parsed(&space, "in-toto");
    assert_eq!(statement["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(statement["subject"][0]["digest"]["sha256"], id(&space, "out"));
    let listed = report(&space, "sha256sum");
    for subject in statement["subject"].as_array().unwrap() {
        let [sha256, name] =
            [&subject["digest"]["sha256"], &subject["name"]].map(|v| v.as_str().unwrap());
        assert!(listed.contains(&format!("{sha256}  {name}\n")), "{subject}");
    }
    let started = statement["predicate"]["runDetails"]["metadata"]["startedOn"].as_str().unwrap();
    assert!(started.ends_with('Z') && humantime::parse_rfc3339(started).is_ok(), "{started}");
}

#[test]
fn the_go_export_starts_with_the_baseline_and_keeps_zeros_in_their_table() {
    let space = Space::new();
    let study = "[replay]\nrounds = 2\norder = [['on', 'off'], ['off', 'on']]\n\
        [measure]\nkind = 'reported'\nboundary = 'scripted'\nformat = 'go'\nmetrics = ['time']\n\
        shell = '[ {{knob.k}} = a ] && r=0 || r=3; echo BenchmarkA 1 5 ns/op $r MB/s 2048 B/op'\n\
        [metrics.'B/op']\nunit = 'KiB'";
    space.run(&format!("{TWO_ARMS}{study}")).exits(0);
    let go = report(&space, "go");
    let results: Vec<_> = go.lines().filter_map(|line| Some(line.split_once("/arm=")?.1)).collect();
    let off = "off\t1\t5 ns/op\t2048 B/op\t0 B/s";
    let on = "on\t1\t5 ns/op\t2048 B/op\t3000000 B/s";
    assert_eq!(results, [off, off, on, on]);
    assert!(go.contains("\nUnit B/s better=higher\n"), "{go}");
}

/// A study of a commit, the same with a patch, and a tool that is a directory.
fn run_patched(space: &Space) {
    git(space, "repository app; echo two > file; git diff > ../p.patch; git checkout -q file");
    space.write("sdk/x", "x");
    let study = "[sources]\nplain = { git = 'app', rev = 'HEAD' }\n\
        patched = { git = 'app', rev = 'HEAD', patches = ['p.patch'] }\n\
        [tools.sdk]\npath = './sdk'\n[replay]\nrounds = 2\n\
        [measure]\ncommand = ['true', '{{knob.k}}', '{{source.plain}}', '{{source.patched}}']";
    space.run(&format!("{TWO_ARMS}{study}")).exits(0);
}

#[test]
fn an_in_toto_digest_set_names_one_thing() {
    let space = Space::new();
    run_patched(&space);
    let statement = parsed(&space, "in-toto");
    let all = statement["predicate"]["buildDefinition"]["resolvedDependencies"].as_array().unwrap();
    let algorithms = |part: &str| -> Vec<String> {
        let named = all.iter().filter(|it| it["name"].as_str().unwrap().contains(part));
        let keys = named.map(|it| it["digest"].as_object().unwrap().keys().cloned());
        keys.map(|keys| keys.collect::<Vec<_>>().join(" ")).collect()
    };
    assert_eq!(algorithms("sources/plain/"), ["gitCommit oneknobTree"]);
    assert_eq!(algorithms("sources/patched/"), ["oneknobTree", "gitCommit", "sha256"]);
    assert_eq!(algorithms("/sdk"), ["oneknobTree"]);
    assert_eq!(algorithms("/true"), ["sha256"]);
}

#[test]
#[ignore = "needs in-toto-attestation"]
fn in_totos_own_validator_accepts_the_statement() {
    let space = Space::new();
    run_patched(&space);
    space.write("statement.json", report(&space, "in-toto"));
    space.write(
        "validate.py",
        "import json
from google.protobuf.json_format import ParseDict
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement, statement_pb2
read = json.load(open('statement.json'))
statement.Statement.copy_from_pb(ParseDict(read, statement_pb2.Statement())).validate()
print(ParseDict(read['predicate'], Provenance()).build_definition.build_type)",
    );
    assert_eq!(space.sh("python3 validate.py"), "urn:oneknob:cohort:1\n");
}

#[test]
fn awkward_names_stay_text_in_every_format() {
    let space = Space::new();
    run_awkward(&space);
    for format in FORMATS.into_iter().filter(|format| *format != "sha256sum") {
        assert!(!report(&space, format).contains('\x1b'), "{format}");
    }
    for args in [&["report", "out"][..], &["show", "out"], &["diff", "out", "out"]] {
        let mut command = space.command(args);
        command.env("NO_COLOR", "").env("CLICOLOR_FORCE", "1");
        let styled =
            crate::support::Ran::of(&mut command).exits(0).never_says("\x1b[31mred").stdout;
        let text = anstream::adapter::strip_str(&styled).to_string();
        assert!(text.contains(r"two\nlines") && text.contains(r"\u{1b}[31mred"), "{text}");
        assert!(text.lines().all(|line| line.width() <= 100), "{text}");
    }

    let markdown = report(&space, "markdown");
    let rows: Vec<&str> = markdown.lines().filter(|line| line.starts_with('|')).collect();
    assert!(rows.len() > 2 * AWKWARD.len(), "{markdown}");
    let own = regex::Regex::new("</?(details|summary|sub|br)>").unwrap();
    assert!(!own.replace_all(&markdown, "").contains('<'), "{markdown}");
    assert!(rows.iter().all(|row| row.replace(r"\|", "").matches('|').count() == 7), "{markdown}");

    let html = report(&space, "html");
    assert_eq!((html.matches("<script").count(), html.matches("<img").count()), (2, 0));
    reads(&html, "&lt;script&gt;window.broken=1");

    for format in ["csv", "samples-csv"] {
        let cells = sheet(&space, format).concat();
        assert!(cells.iter().all(|cell| !cell.starts_with('=')), "{cells:?}");
        for name in [AWKWARD[0], AWKWARD[1], AWKWARD[2], "'=1+1"] {
            assert!(cells.iter().any(|cell| cell == name), "{name} in {cells:?}");
        }
    }

    let go = report(&space, "go");
    let results: Vec<&str> = go.lines().skip(4).filter(|line| !line.starts_with("Unit ")).collect();
    assert_eq!(results.len(), AWKWARD.len() * 4, "{go}");
    assert!(results.iter().all(|line| line.split_whitespace().count() == 6), "{go}");

    let bencher = parsed(&space, "bencher");
    assert!(AWKWARD.iter().all(|name| bencher[format!("study/{name}/on")].is_object()));

    space.write("sums", report(&space, "sha256sum"));
    let checked = space.sh("cd out && sha256sum --check --strict ../sums | grep -c ': OK$'");
    assert_eq!(checked.trim(), space.sh("find out -type f -exec echo . \\; | wc -l").trim());
}
