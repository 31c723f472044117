//! Where a harness leaves its results, and whether they are from this run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use oneknob_format::error::{Error, error};
use oneknob_format::records::{Command, Format, Invocation};
use oneknob_format::text::{plain, shell_word, without_bom};
use walkdir::WalkDir;

use super::{Inputs, Result};

/// The largest file of results that is read whole. Traces are streamed, and have their own limit.
pub const MAX_BYTES: u64 = 256 << 20;

/// Variables that steer a harness's results to `$ONEKNOB_READINGS`.
pub fn environment(
    format: Format,
    command: &Command,
    readings_file: &Path,
) -> Vec<(&'static str, OsString)> {
    match format {
        Format::GoogleBenchmark => {
            vec![("BENCHMARK_OUT", readings_file.into()), ("BENCHMARK_OUT_FORMAT", "json".into())]
        }
        Format::Criterion => vec![("CRITERION_HOME", readings_file.into())],
        Format::PytestBenchmark => {
            let word = |path: &Path| shell_word(&path.to_string_lossy()).into_owned();
            let desk = readings_file.parent().unwrap_or(readings_file);
            // A cache and a directory for saved runs would otherwise appear in the frozen source. The
            // desk's `tmp` is emptied for each run, so no arm finds what another has cached. With the
            // cache turned off, `cache_dir` is unknown, which strict settings make an error. Those
            // of a project's files are overridden here, and those of a command line cannot be.
            let cache = match mentions(command, "no:cacheprovider") {
                true => String::new(),
                false => format!(
                    "-o cache_dir={} -o strict_config=false -W 'ignore:Unknown config option' ",
                    word(&desk.join("tmp/pytest-cache"))
                ),
            };
            let options = format!(
                "{cache}--benchmark-storage=file://{} --benchmark-json={}",
                word(desk),
                word(readings_file)
            );
            vec![("PYTEST_ADDOPTS", options.into())]
        }
        _ => Vec::new(),
    }
}

fn mentions(command: &Command, text: &str) -> bool {
    match &command.run {
        Invocation::Argv(words) => words.iter().any(|word| word.to_string().contains(text)),
        Invocation::Shell { script, .. } => script.contains(text),
    }
}

/// The results that lay in a shared place before a run, none of which may count for it.
///
/// File times lag the clock by a tick, and on a network file system they follow another clock
/// altogether, so a file is compared only with its own earlier state.
#[derive(Debug, Default)]
pub struct Started(BTreeMap<PathBuf, Stamp>);

/// The inode, the size, and the time of the last change in seconds and nanoseconds.
type Stamp = (u64, u64, i64, i64);

impl Started {
    /// Call this just before the command starts.
    pub fn now(format: Format, declared: Option<&Path>, cwd: &Path) -> Started {
        let files = shared_place(format, declared, cwd).map(|place| files_in(format, &place));
        let stamped = files.into_iter().flatten().filter_map(|file| Some((stamp(&file)?, file)));
        let earlier: BTreeMap<_, _> = stamped.map(|(stamp, file)| (file, stamp)).collect();
        if !earlier.is_empty() {
            // Let a tick of the kernel's clock pass, so that a rewrite gets another time.
            std::thread::sleep(Duration::from_millis(11));
        }
        Started(earlier)
    }

    fn is_stale(&self, file: &Path) -> bool {
        self.0.get(file).is_some_and(|earlier| Some(*earlier) == stamp(file))
    }
}

fn stamp(file: &Path) -> Option<Stamp> {
    fs::metadata(file).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}

/// The place outside oneknob's own directory that results are looked for in.
fn shared_place(format: Format, declared: Option<&Path>, cwd: &Path) -> Option<PathBuf> {
    let usual = || (format == Format::Jmh).then(|| cwd.join("jmh-result.json"));
    declared.map(Path::to_owned).or_else(usual)
}

/// A file itself, or the files under a directory that hold this format's results.
fn files_in(format: Format, place: &Path) -> Vec<PathBuf> {
    if place.is_file() {
        return vec![place.to_owned()];
    }
    let wanted = |file: &PathBuf| match format {
        Format::Criterion => file.ends_with("new/sample.json"),
        Format::ChromeTrace => {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            name.trim_end_matches(".gz").ends_with(".trace.json")
        }
        _ => true,
    };
    let entries = WalkDir::new(place).into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path().to_owned()).collect();
    files.retain(|file| wanted(file) && file.is_file());
    files.sort();
    files
}

/// The files with this run's results: the declared ones, else oneknob's own, else stdout.
pub fn results(inputs: &Inputs) -> Result<Vec<PathBuf>> {
    let Inputs { format, declared, .. } = *inputs;
    let shared = shared_place(format, declared, inputs.cwd);
    let mut files = shared.map(|place| files_in(format, &place)).unwrap_or_default();
    let found = files.len();
    files.retain(|file| !inputs.started.is_stale(file));
    if files.is_empty() {
        files = files_in(format, inputs.readings_file);
    }
    match declared {
        _ if !files.is_empty() => Ok(files),
        Some(place) => {
            let name = place.strip_prefix(inputs.cwd).unwrap_or(place).to_string_lossy();
            let problem = if found > 0 { "only stale results, from before it" } else { "none" };
            Err(error!(
                "the command reported nothing: {} should hold this run's results, and has \
                 {problem}",
                plain(&name);
                help: "set `readings` to the place that the command writes to"
            ))
        }
        None => Ok(printed(format, inputs.stdout)),
    }
}

/// Stdout, if the results may be there.
pub fn printed(format: Format, stdout: &Path) -> Vec<PathBuf> {
    Vec::from_iter(may_hold_results(format, stdout).then(|| stdout.to_owned()))
}

fn may_hold_results(format: Format, stdout: &Path) -> bool {
    match format {
        Format::Lines | Format::Regex | Format::Criterion => false,
        Format::Go | Format::Libtest => true,
        Format::GoogleBenchmark | Format::PytestBenchmark | Format::Jmh | Format::ChromeTrace => {
            let mut head = Vec::new();
            let read = File::open(stdout).and_then(|file| file.take(256).read_to_end(&mut head));
            let head = without_bom(&head).trim_ascii_start();
            read.is_ok() && matches!(head, [b'{' | b'[', ..] | [0x1f, 0x8b, ..])
        }
    }
}

pub fn load(file: &Path) -> Result<Vec<u8>> {
    let name = || plain(&file.file_name().unwrap_or_default().to_string_lossy()).into_owned();
    match fs::metadata(file) {
        Ok(metadata) if metadata.len() > MAX_BYTES => Err(error!(
            "{} holds {} bytes, and the limit for readings is {} MiB",
            name(),
            metadata.len(),
            MAX_BYTES >> 20;
            help: "report less in a run"
        )),
        _ => fs::read(file).map_err(|error| error!("cannot read {}: {error}", name())),
    }
}

/// Why a run may have given no sample at all.
pub fn nothing(format: Format) -> Error {
    let help = match format {
        Format::Lines => {
            r#"append lines such as {"metric": "time", "value": 12.5} to the file $ONEKNOB_READINGS"#
        }
        Format::GoogleBenchmark => {
            "check that --benchmark_filter matches, and name any --benchmark_out in `readings`"
        }
        Format::Go => "run the tests with -bench (a test binary takes -test.bench), without -json",
        Format::Criterion => "give the benchmark binary --bench, and check that its filter matches",
        Format::Libtest => "give the test binary --bench, and check that its filter matches",
        Format::PytestBenchmark => {
            "select a test that uses the benchmark fixture, and name any --benchmark-json in \
             `readings`"
        }
        Format::Jmh => "run JMH with -rf json, and name any -rff in `readings`",
        Format::Regex => "declare a metric with a `pattern`",
        Format::ChromeTrace => "write the trace to $ONEKNOB_READINGS, or name it in `readings`",
    };
    error!("the command reported nothing in the format `{format}`"; help: "{help}")
}
