//! Building with Maven, and listing each module that has benchmarks with its class path.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::error::fail;
use regex::Regex;

use crate::drive::{Build, Program, files_under, quietly, run, tool};

/// Maven writes this in each module.
const DEPENDENCIES: &str = "target/oneknob.classpath";
const OUTPUTS: [&str; 2] = ["target/test-classes", "target/classes"];

pub fn build(build: &Build) -> Result<()> {
    let mut maven = tool("mvn", build.dir)?;
    // In one run, a module that depends on another gets that one's jar from the tree.
    maven.args(["--batch-mode", "--quiet", "-DskipTests", "package", "dependency:build-classpath"]);
    run(maven.arg(format!("-Dmdep.outputFile={DEPENDENCIES}")).args(build.args))?;

    let top = std::env::current_dir()?;
    let files = files_under(build.dir)?;
    let poms =
        files.iter().map(|path| build.dir.join(path)).filter(|path| path.ends_with("pom.xml"));
    let poms = poms.filter(|path| !path.iter().any(|part| part == "target"));
    let modules = Vec::from_iter(
        poms.map(|pom| PathBuf::from_iter(top.join(pom.with_file_name("")).components())),
    );
    let mut programs = Vec::new();
    for module in &modules {
        let own = OUTPUTS.map(|dir| module.join(dir));
        if !own.iter().any(|dir| dir.join("META-INF/BenchmarkList").is_file()) {
            continue;
        }
        let others = fs::read_to_string(module.join(DEPENDENCIES))?;
        let class_path =
            Vec::from_iter(own.into_iter().chain(std::env::split_paths(others.trim())));
        refuse_published_copy(&class_path, &modules)?;
        let mut program = Program {
            path: "java".into(),
            dir: module.strip_prefix(&top)?.into(),
            ..Program::default()
        };
        program.set("CLASSPATH", &std::env::join_paths(&class_path)?.to_string_lossy(), &top);
        program.counts_allocations = class_path.iter().any(|jar| has_quick_gc_profiler(jar));
        let listed = quietly(super::run::command(&program)?.arg("-l"))?;
        let methods = listed.lines().skip_while(|line| !line.starts_with("Benchmarks:")).skip(1);
        program.benchmarks = methods.map(|method| (method.trim().to_owned(), Vec::new())).collect();
        programs.push(program);
    }
    if programs.is_empty() {
        fail!(
            "`mvn package` built no benchmark of JMH's in this revision";
            help: "if a profile turns them on, add `--arg=-PNAME`; if they are a project of their own, `--arg=--file=DIR`"
        );
    }
    Program::save(&programs)
}

/// A module that Maven takes from its repository is the same on both sides, whatever the change.
fn refuse_published_copy(class_path: &[PathBuf], modules: &[PathBuf]) -> Result<()> {
    let is_taken =
        |module: &&PathBuf| class_path.iter().any(|it| it.starts_with(module.join("target")));
    for module in modules.iter().filter(|module| !is_taken(module)) {
        let Some(place) =
            place_in_repository(&fs::read_to_string(module.join("pom.xml")).unwrap_or_default())
        else {
            continue;
        };
        if let Some(jar) = class_path
            .iter()
            .find(|jar| jar.ancestors().nth(2).is_some_and(|it| it.ends_with(&place)))
        {
            fail!(
                "the benchmarks would run {}, and not this revision's own code", jar.display();
                help: "list the benchmarks among the modules of the top pom.xml, and have them depend on the project's own version"
            );
        }
    }
    Ok(())
}

/// The directory that holds the versions of a module, such as `org/example/core`.
fn place_in_repository(pom: &str) -> Option<PathBuf> {
    static OF_OTHERS: LazyLock<Regex> = LazyLock::new(|| {
        let sections = ["dependencies", "build", "reporting", "profiles"]
            .map(|it| format!("<{it}>.*?</{it}>"));
        Regex::new(&format!("(?s)<!--.*?-->|{}", sections.join("|"))).expect("a fixed pattern")
    });
    fn value<'t>(text: &'t str, tag: &str) -> Option<&'t str> {
        Some(text.split_once(&format!("<{tag}>"))?.1.split_once(&format!("</{tag}>"))?.0)
    }
    let pom = OF_OTHERS.replace_all(pom, "");
    let parent = value(&pom, "parent").unwrap_or_default();
    let own = pom.replacen(parent, "", 1);
    let group = value(&own, "groupId").or(value(parent, "groupId"))?;
    Some(Path::new(&group.trim().replace('.', "/")).join(value(&own, "artifactId")?.trim()))
}

/// Before JMH 1.36 the profiler waits half a second after each iteration.
fn has_quick_gc_profiler(jar: &Path) -> bool {
    let name = jar.file_name().unwrap_or_default().to_string_lossy();
    let minor = name
        .strip_prefix("jmh-core-1.")
        .and_then(|rest| rest.split(['.', '-']).next()?.parse::<u32>().ok());
    minor.is_some_and(|minor| minor >= 36)
}

#[test]
fn a_module_may_take_its_group_from_its_parent() {
    let pom = "<parent><groupId>org.a</groupId><artifactId>all</artifactId></parent>\
               <dependencies><groupId>b</groupId></dependencies><artifactId>core</artifactId>";
    assert_eq!(place_in_repository(pom), Some("org/a/core".into()));
}
