//! What the harnesses for C++ have in common: the user gives the build, and its programs are found.

use std::fs;

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::text::{shell_word, some_of};

use crate::drive::{Build, Program, files_under, holds};
use crate::programs::{is_library, is_program};
use crate::project::{Options, Suite, Tree, upwards};

pub const ENDINGS: &[&str] = &[".cc", ".cpp", ".cxx", ".C", ".cu", ".h", ".hh", ".hpp"];

pub fn is_source(path: &str) -> bool {
    ENDINGS.iter().any(|ending| path.ends_with(ending))
}

pub fn prepare(title: &str, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
    if !options.has_build {
        let own = own_cmake_project(suite, tree);
        let from = own.map(|dir| format!("-S {} ", shell_word(dir))).unwrap_or_default();
        let build = format!("cmake {from}-B b -DCMAKE_BUILD_TYPE=Release && cmake --build b");
        refuse!(
            "found {title} in {}, but not how to build it", some_of(&suite.files, 3);
            help: "give the build, as in --build {}", shell_word(&build)
        );
    }
    suite.dir = tree.here.to_owned();
    Ok(())
}

/// The directory of the benchmarks, from the user's, if they are a project that no other one adds.
fn own_cmake_project<'a>(suite: &'a Suite, tree: &Tree) -> Option<&'a str> {
    let has_call = |dir: &str, call: &str, argument: &str| {
        let text = tree.text(&format!("{dir}CMakeLists.txt")).to_lowercase().replace(' ', "");
        text.lines().any(|line| line.starts_with(call) && line.contains(&argument.to_lowercase()))
    };
    let own =
        suite.files.iter().find_map(|it| upwards(it).find(|dir| has_call(dir, "project(", "")));
    let own = own?.strip_suffix('/')?;
    let name = own.rsplit('/').next()?;
    let is_added = upwards(own).any(|dir| has_call(dir, "add_subdirectory(", name));
    own.strip_prefix(tree.here).filter(|_| !is_added)
}

/// The project's own programs that hold one of these texts.
pub fn programs_with(signs: &[&str], build: &Build) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for path in files_under(build.dir)?.iter().map(|path| build.dir.join(path)) {
        if is_library(&path) || !is_program(&path) || path.iter().any(|part| part == "_deps") {
            continue;
        }
        let bytes = fs::read(&path)?;
        if signs.iter().any(|sign| holds(&bytes, sign)) {
            programs.push(Program { path, dir: build.dir.into(), ..Program::default() });
        }
    }
    Ok(programs)
}
