//! The adapters, tested through [`read`] on files as a run leaves them.

mod counters;
mod damage;
mod harnesses;
mod places;
mod text;
mod traces;
mod whole;

use std::fs;

use oneknob_format::records::{Better, Counter, MetricOrigin};

use super::*;
use crate::harnesses::parser;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/readings")
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(fixtures().join(name)).unwrap()
}

/// One run of a command, with the files `readings`, `stdout` and `stderr` in its directory.
struct Run {
    dir: tempfile::TempDir,
    format: Format,
    metrics: BTreeMap<String, Metric>,
    declared: Option<PathBuf>,
    started: Started,
}

impl Run {
    fn of(format: Format) -> Run {
        let (metrics, declared, started) = Default::default();
        let run = Run { dir: tempfile::tempdir().unwrap(), format, metrics, declared, started };
        run.write("stdout", "").write("stderr", "");
        run
    }

    fn metric(mut self, name: &str, metric: Metric) -> Run {
        self.metrics.insert(name.to_owned(), metric);
        self
    }

    fn unit(self, name: &str, unit: &str) -> Run {
        self.metric(name, Metric { unit: unit.to_owned(), ..Metric::default() })
    }

    fn origin(self, name: &str, from: MetricOrigin) -> Run {
        self.metric(name, Metric { from, ..Metric::default() })
    }

    fn event(self, name: &str, track: Option<&str>) -> Run {
        self.origin("time", MetricOrigin::Event { name: name.into(), track: track.map(Into::into) })
    }

    fn pattern(self, pattern: &str) -> Run {
        self.origin("time", MetricOrigin::Pattern(pattern.to_owned()))
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Run {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn read(&self) -> Result<Readings> {
        let cwd = self.dir.path();
        read(&Inputs {
            parser: parser(self.format),
            metrics: &self.metrics,
            readings_file: &cwd.join("readings"),
            declared: self.declared.as_deref(),
            cwd,
            stdout: &cwd.join("stdout"),
            stderr: &cwd.join("stderr"),
            started: &self.started,
        })
    }

    fn reports(&self, text: impl AsRef<[u8]>) -> Result<Readings> {
        self.write("readings", text).read()
    }

    fn prints(&self, text: impl AsRef<[u8]>) -> Result<Readings> {
        self.write("stdout", text).read()
    }
}

#[track_caller]
fn refused(readings: Result<Readings>, words: &str) {
    let error = readings.unwrap_err().rendered();
    assert!(error.contains(words), "no {words:?} in: {error}");
}

fn names(readings: &Readings) -> Vec<&str> {
    readings.benchmarks.keys().map(String::as_str).collect()
}

fn cautions(readings: &Readings) -> String {
    readings.cautions.iter().map(|caution| caution.message.as_str()).collect()
}

fn described<'a>(readings: &'a Readings, metric: &str) -> (&'a str, Better, bool) {
    let Described { unit, better, main } = &readings.units[metric];
    (unit, *better, *main)
}
