//! Where results are found, and that stale ones never count.

use super::*;

fn start(run: &mut Run) {
    run.started = Started::now(parser(run.format), run.declared.as_deref(), run.dir.path());
}

#[test]
fn a_file_counts_only_if_this_run_wrote_it() {
    let mut run = Run::of(Format::Go);
    run.declared = Some(run.dir.path().join("out.txt"));
    refused(run.prints("BenchmarkA 1 9 ns/op"), "out.txt should hold this run's results");
    run.write("out.txt", "BenchmarkA 1 5 ns/op");
    start(&mut run);
    refused(run.read(), "stale");
    let read = run.write("out.txt", "BenchmarkA 1 5 ns/op").read().unwrap();
    assert_eq!(read.benchmarks["BenchmarkA"]["time"], [5.0]);
}

#[test]
fn old_benchmarks_linger_in_criterions_directory_unread() {
    let mut run = Run::of(Format::Criterion);
    run.declared = Some(run.dir.path().join("target"));
    let save = |run: &Run, dir: &str, name: &str| {
        run.write(&format!("target/{dir}/benchmark.json"), format!(r#"{{"full_id":"{name}"}}"#));
        run.write(&format!("target/{dir}/sample.json"), r#"{"iters":[2.0],"times":[6.0]}"#);
    };
    save(&run, "removed/new", "removed");
    save(&run, "kept/new", "kept");
    start(&mut run);
    save(&run, "kept/new", "kept");
    save(&run, "kept/base", "kept");
    let read = run.read().unwrap();
    assert_eq!(names(&read), ["kept"]);
    assert_eq!(read.benchmarks["kept"]["time"], [3.0]);
}

#[test]
fn jmhs_usual_file_can_be_stale_too() {
    let mut run = Run::of(Format::Jmh);
    run.write("jmh-result.json", fixture("jmh.json"));
    start(&mut run);
    refused(run.prints("# JMH version"), "-rf json");
}

#[test]
fn stdout_serves_when_no_file_was_written() {
    let run = Run::of(Format::GoogleBenchmark);
    refused(run.prints("Benchmark  Time  CPU"), "reported nothing");
    assert_eq!(run.prints(fixture("google-benchmark.json")).unwrap().benchmarks.len(), 2);
    refused(run.reports(fixture("google-benchmark-error.json")), "no such device");
}

fn pytest_options(script: &str) -> Vec<String> {
    let command = serde_json::json!({ "run": { "shell": { "script": script } } });
    let command = serde_json::from_value(command).unwrap();
    let variables = parser(Format::PytestBenchmark).steering(&command, Path::new("/it's a/r"));
    shlex::split(variables[0].1.to_str().unwrap()).unwrap()
}

#[test]
fn pytest_gets_a_path_with_spaces_as_one_word() {
    assert_eq!(pytest_options("pytest").last().unwrap(), "--benchmark-json=/it's a/r");
}

#[test]
fn pytests_cache_is_moved_unless_the_command_turns_it_off() {
    assert_eq!(pytest_options("pytest")[..2], ["-o", "cache_dir=/it's a/tmp/pytest-cache"]);
    assert!(!pytest_options("pytest -p no:cacheprovider").concat().contains("cache_dir"));
}
