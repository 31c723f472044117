//! Studies for the audit's tests, and a forger who alters a cohort and mends its hashes.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::{Ran, Space, TWO_ARMS};

/// A command with a rule of every kind, a linked source, a step and logs.
pub fn checked_study() -> Space {
    let space = Space::new();
    space.write("data/numbers.txt", "sum = 1.5, 2.5\n");
    space.sh("ln -s numbers.txt data/link");
    let study = r#"
        [sources.data]
        path = "data"
        [steps.build]
        shell = 'printf "load\n%s\nstore\n" {{knob.k}} > code.s; echo built; echo note >&2'
        stdout_contains = ["^built$"]
        [metrics.size]
        size_of = "same"
        [measure]
        outputs = ["same", "numbers", "own", "round", "judged", "warned"]
        shell = '''
            echo "all is well"; echo remark >&2; echo constant > same; echo verdict > judged
            echo "sum = 1.501, 2.5" > numbers; cat {{step.build}}/code.s > own
            echo "warn {{knob.k}}" > warned; echo "round $ONEKNOB_ROUND" > round
        '''
        [replay]
        rounds = 2
        seed = 1
        [[verify]]
        output = "stdout"
        contains = ["well"]
        lacks = ["wrong"]
        [[verify]]
        output = "numbers"
        compare = "numeric"
        expected = "{{source.data}}/link"
        atol = 0.01
        [[verify]]
        output = "own"
        compare = "different"
        [[verify]]
        output = "round"
        varies = true
        [[verify]]
        output = "judged"
        shell = "grep -q verdict {{output}}"
        [[verify]]
        output = "warned"
        warn = true
        [[verify]]
        artifact = "{{step.build}}/code.s"
        max_changed_lines = 1
    "#;
    space.run(&format!("{TWO_ARMS}{study}")).exits(0);
    space
}

/// Scripted readings that fill every list of `results.json`, and trip a gate.
pub fn reported_study() -> Space {
    let space = Space::new();
    let study = r#"
        [[cases]]
        n = [100, 200]
        [measure]
        kind = "reported"
        boundary = "scripted"
        shell = '''
            n={{case.n}}; r=$ONEKNOB_ROUND; on=0; [ {{knob.k}} = a ] || on=1
            exec >> "$ONEKNOB_READINGS"
            printf '{"metric": "time", "value": %s}\n' $((n + on * (r * 7 % 11 - 5))) $((n + 2))
            [ $on = 0 ] || echo '{"metric": "time", "value": 5, "benchmark": "new"}'
            printf '{"from": "x", "to": "y", "a0": 1000, "b1": 6040, "b2": 6050, "a3": %s}\n' $((1100 + r))
            printf '{"metric": "hop", "start": 2000, "start_clock": "x", "end": %s, "end_clock": "y"}\n' $((7300 + on * 90))
        '''
        [metrics.time]
        unit = "ns"
        [metrics.hop]
        unit = "ns"
        overhead = 20
        frequency = 2e9
        [model]
        metric = "time"
        shell = "echo {{case.n}}"
        [replay]
        rounds = 16
        seed = 1
        [analysis]
        fail_if = ["worse"]
    "#;
    space.run(&format!("{TWO_ARMS}{study}")).exits(1);
    space
}

/// A native entry whose call is generated, with each kind of input and a numeric rule.
pub fn native_study() -> Space {
    let space = Space::new();
    space.write(
        "code/add.c",
        "void add(const float *x, const float *y, const float *z, float *out) {\n\
         for (int i = 0; i < 24; i++) out[i] = x[i] + y[i] + z[i];\n}\n",
    );
    let counting = format!("{}/tests/fixtures/npy/f4.npy", crate::support::REPOSITORY);
    space.write("code/x.npy", fs::read(counting).unwrap());
    space.write("code/y.f32", 0.5f32.to_le_bytes().repeat(24));
    let sums = (0..24).flat_map(|i| (f64::from(i) + 0.5).to_le_bytes());
    space.write("code/sums.f64", sums.collect::<Vec<u8>>());
    space.write(
        "code/call.json",
        r#"{"entry": "add", "args": ["x", "y", "z", "out"], "buffers": {"y": {"file": "y.f32"}}}"#,
    );
    let study = r#"
        [sources.code]
        path = "code"
        [steps.build]
        source = "code"
        command = "cc -shared -fPIC -DK={{knob.k}} add.c -o add.so"
        [buffers]
        x = { file = "{{source.code}}/x.npy" }
        z = { dtype = "f32", shape = [24] }
        out = { role = "output", dtype = "f32", shape = [24] }
        [measure]
        kind = "native"
        library = "{{step.build}}/add.so"
        call = "{{step.build}}/call.json"
        [replay]
        rounds = 2
        samples = 3
        warmup = "1ms"
        sample_time = "1ms"
        [[verify]]
        output = "out"
        compare = "numeric"
        expected = "{{source.code}}/sums.f64"
        rtol = 1e-6
    "#;
    space.run(&format!("{TWO_ARMS}{study}")).exits(0);
    space
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The pointer to every value in a document, lists and maps included.
pub fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => (0..).map(|i: u32| i.to_string()).zip(items).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it)).collect()
        }
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(key, child)| {
        pointers(child).into_iter().map(move |rest| format!("/{key}{rest}"))
    });
    below.chain([String::new()]).collect()
}

/// Alters the cohort `out`, and puts all of it back when it is dropped.
pub struct Forger<'a> {
    space: &'a Space,
    originals: BTreeMap<String, Option<Vec<u8>>>,
}

impl Space {
    pub fn forge(&self) -> Forger<'_> {
        Forger { space: self, originals: BTreeMap::new() }
    }

    pub fn audit(&self) -> Ran {
        self.oneknob(&["audit", "out"])
    }
}

impl Forger<'_> {
    /// Writes or removes a file, and mends nothing.
    pub fn put(&mut self, name: &str, bytes: Option<&[u8]>) {
        let path = format!("out/{name}");
        let original = fs::read(self.space.path(&path)).ok();
        self.originals.entry(path.clone()).or_insert(original);
        match bytes {
            Some(bytes) => self.space.write(&path, bytes),
            None => fs::remove_file(self.space.path(&path)).unwrap(),
        }
    }

    fn read(&self, name: &str) -> String {
        self.space.read(&format!("out/{name}"))
    }

    /// Writes a file that the provenance lists, and mends each hash of it.
    pub fn write(mut self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let old = fs::read(self.space.path(&format!("out/{name}"))).unwrap();
        self.put(name, Some(bytes));
        let blob = |it: &[u8]| format!(r#""sha256": "{}", "bytes": {}"#, sha256(it), it.len());
        let seal = self.read("provenance.json").replace(&blob(&old), &blob(bytes));
        self.put("provenance.json", Some(seal.as_bytes()));
        match name {
            "plan.json" | "manifest.toml" => self.replace("run.json", &sha256(old), &sha256(bytes)),
            _ => self,
        }
    }

    #[track_caller]
    pub fn replace(self, name: &str, from: &str, to: &str) -> Self {
        let text = self.read(name);
        assert!(text.contains(from), "no {from:?} in {text}");
        self.write(name, text.replace(from, to))
    }

    /// A journal counts as a list of its lines.
    pub fn edit(self, name: &str, edit: impl FnOnce(&mut Value)) -> Self {
        let mut document = self.document(name);
        edit(&mut document);
        let text = match &document {
            Value::Array(lines) if name.ends_with(".jsonl") => {
                lines.iter().map(|line| format!("{line}\n")).collect()
            }
            _ => document.to_string(),
        };
        self.write(name, text)
    }

    pub fn document(&self, name: &str) -> Value {
        match name.ends_with(".jsonl") {
            true => self.space.json_lines(&format!("out/{name}")).into(),
            false => self.space.json(&format!("out/{name}")),
        }
    }

    #[track_caller]
    pub fn set(self, name: &str, pointer: &str, value: impl Into<Value>) -> Self {
        self.edit(name, |document| *document.pointer_mut(pointer).expect(pointer) = value.into())
    }

    /// Edits the journal, and is told where the first timed visit stands.
    pub fn journal(self, edit: impl FnOnce(&mut Vec<Value>, usize)) -> Self {
        self.edit("visits.jsonl", |lines| {
            let lines = lines.as_array_mut().unwrap();
            let first = lines.iter().position(|line| line["stage"] == "replay").unwrap();
            edit(lines, first);
        })
    }

    /// Edits the first timed visit.
    pub fn visit(self, edit: impl FnOnce(&mut Value)) -> Self {
        self.journal(|lines, first| edit(&mut lines[first]))
    }

    /// Gives an arm's first timed visit other bytes for an output, properly stored and recorded.
    pub fn output(mut self, arm: &str, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let (hash, size) = (sha256(&bytes), bytes.as_ref().len());
        if !self.space.path(&format!("out/outputs/{hash}")).exists() {
            self.put(&format!("outputs/{hash}"), Some(bytes.as_ref()));
            let line = format!(
                r#"    "outputs/{hash}": {{"sha256": "{hash}", "bytes": {size}, "role": "output", "task": "replay"}},"#
            );
            let seal = self.read("provenance.json");
            let (head, listed) = seal.split_once("  \"artifacts\": {\n").unwrap();
            let mut listed: Vec<&str> = listed.lines().collect();
            listed.insert(listed.iter().position(|it| **it > *line).unwrap(), &line);
            let seal = format!("{head}  \"artifacts\": {{\n{}\n", listed.join("\n"));
            self.put("provenance.json", Some(seal.as_bytes()));
        }
        self.journal(|lines, first| {
            let visit = lines[first..].iter_mut().find(|visit| visit["arm"] == arm).unwrap();
            visit["outputs"][name] = serde_json::json!({"sha256": hash, "bytes": size});
        })
    }

    pub fn audit(self) -> Ran {
        self.space.audit()
    }

    /// The audit must fail for this reason, and not for a hash.
    #[track_caller]
    pub fn gets_caught(self, why: &str) {
        self.audit().exits(4).says(why).never_says("was changed").never_says("was added");
    }
}

impl Drop for Forger<'_> {
    fn drop(&mut self) {
        for (path, original) in &self.originals {
            match original {
                Some(bytes) => self.space.write(path, bytes),
                None => fs::remove_file(self.space.path(path)).unwrap(),
            }
        }
    }
}
