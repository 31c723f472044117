//! Which functions of a profile are the project's, and which of those the change has altered.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Result;
use oneknob_format::records::{REACH_FILE, Reach, TaskId, Work};
use oneknob_format::sealed::Sealed;
use walkdir::WalkDir;

use super::stacks::Stacks;
use super::{ProfileSpec, names};

/// What a parent cohort knows of the code that it timed.
#[derive(Default)]
pub struct Project {
    tasks: Vec<TaskId>,
    /// The Go modules and the Rust crates that the sources declare.
    packages: BTreeSet<String>,
    /// The hashes of the functions in the base and in the arm, if the parent has them.
    reach: Option<[Reach; 2]>,
}

impl Project {
    pub fn of(parent: &Sealed, spec: &ProfileSpec) -> Project {
        let plan = &parent.plan;
        let sources = plan.tasks.iter().filter(|task| matches!(task.work, Work::Source(_)));
        let files = sources.flat_map(|task| WalkDir::new(parent.cohort.path(&task.id))).flatten();
        let files = files.filter(|file| file.file_type().is_file());
        let reach = |arm: &String| {
            let case = plan.cases.iter().find(|case| case.id == spec.case)?;
            let task = case.reach.get(plan.arm_index(arm)?)?;
            parent.cohort.read(&format!("{task}/{REACH_FILE}")).ok()
        };
        Project {
            tasks: plan.tasks.iter().map(|task| task.id.clone()).collect(),
            packages: files.flat_map(|file| declared_in(file.path())).collect(),
            reach: reach(&spec.arms[0]).zip(reach(&spec.arms[1])).map(Into::into),
        }
    }

    /// The name that `reach.json` has for a file, such as `steps/build/app`. `None` unless the file
    /// belongs to a source or a step, and is no package that was installed there.
    pub fn name_of(&self, file: &str) -> Option<String> {
        let inside = |task: &TaskId| {
            Some((task.folder().to_owned(), file.rsplit_once(&format!("/{task}/"))?.1))
        };
        let (folder, rest) = self.tasks.iter().filter_map(inside).min_by_key(|it| it.1.len())?;
        let is_installed = rest.split('/').any(|part| part == "site-packages");
        (!is_installed).then(|| format!("{folder}/{rest}"))
    }

    /// The project's functions in these profiles, each with whether its code is known to differ
    /// between the arms. A dependency's function that differs is among them, since the project's
    /// code may be inlined in it.
    pub fn functions(&self, profiles: &[Stacks]) -> Result<BTreeMap<String, bool>> {
        let (mut functions, mut files) = (BTreeMap::new(), BTreeMap::new());
        for stacks in profiles {
            let go_programs = stacks.go_programs();
            for (name, origin) in stacks.origins() {
                let Some(file) = self.name_of(&origin.file) else { continue };
                let is_python = file.ends_with(".py");
                if !files.contains_key(&file) {
                    files.insert(file.clone(), self.differences(&file, is_python)?);
                }
                // Python's functions are hashed without the name of their module.
                let hashed = name.split_once(':').filter(|_| is_python).map_or(name, |it| it.1);
                let difference = files[&file].get(hashed);
                let is_declared = match () {
                    _ if is_python => true,
                    _ if go_programs.contains(&*origin.file) => self.declares_go(name),
                    _ if names::is_rust(&origin.symbol) => self.declares_rust(name, &file),
                    _ => is_free_in_c(name, &origin.symbol),
                };
                if is_declared || difference == Some(&Difference::Altered) {
                    functions.insert(name.to_owned(), difference.is_some());
                }
            }
        }
        Ok(functions)
    }

    /// By name, the functions of a file whose code is not the same in both arms.
    fn differences(&self, file: &str, is_python: bool) -> Result<BTreeMap<String, Difference>> {
        let sides = self.reach.iter().flatten().filter_map(|reach| reach.code.get(file));
        let sides = Vec::from_iter(sides.map(|code| &code.functions));
        let [base, arm] = sides[..] else { return Ok(BTreeMap::new()) };
        let symbols = BTreeSet::from_iter(base.keys().chain(arm.keys()).map(String::as_str));
        let names = if is_python { Default::default() } else { names::of(&symbols)? };
        // Overloads and the instances of a generic function share a name.
        let mut hashes: BTreeMap<&str, [BTreeSet<&str>; 2]> = BTreeMap::new();
        for (side, functions) in [base, arm].into_iter().enumerate() {
            for (symbol, hash) in functions {
                let name = names.get(symbol.as_str()).unwrap_or(symbol);
                hashes.entry(name).or_default()[side].insert(hash);
            }
        }
        let differing = hashes.into_iter().filter(|(_, [base, arm])| base != arm);
        let difference = |[base, arm]: [BTreeSet<&str>; 2]| {
            let has_more = base.is_subset(&arm) || arm.is_subset(&base);
            if has_more { Difference::InOneArm } else { Difference::Altered }
        };
        Ok(differing.map(|(name, hashes)| (name.to_owned(), difference(hashes))).collect())
    }

    /// A Go function's name starts with the path of its package.
    fn declares_go(&self, name: &str) -> bool {
        let name = name.replace("%2e", ".");
        let is_in = |module: &String| {
            let rest = name.strip_prefix(module).unwrap_or_default();
            [".", "/", "_test."].iter().any(|start| rest.starts_with(start))
        };
        name.starts_with("main.") || self.packages.iter().any(is_in)
    }

    /// A Rust function's name starts with its crate. That of a trait's method, `<TYPE as TRAIT>::f`,
    /// has two. A program is a crate too, and its file is named after it.
    fn declares_rust(&self, name: &str, file: &str) -> bool {
        let program = file.rsplit('/').next().and_then(|name| name.split(['-', '.']).next());
        let of_trait = name.strip_prefix('<').and_then(|name| name.rsplit_once(" as "));
        let mut paths = [name].into_iter().chain(of_trait.map(|(_, of_trait)| of_trait));
        paths.any(|path| {
            let start = path.split("::").next().unwrap_or_default();
            let owner = start.rsplit(['<', '&', ' ']).next().unwrap_or_default();
            Some(owner) == program || self.packages.contains(owner)
        })
    }
}

#[derive(PartialEq)]
enum Difference {
    Altered,
    /// One arm has a function, or an instance of it, that the other lacks.
    InOneArm,
}

/// C and C++ have no packages, but reserve some names for the compiler and the standard library.
/// A stub in the PLT has the name of another file's function.
fn is_free_in_c(name: &str, symbol: &str) -> bool {
    !name.starts_with(['_', '[']) && !name.starts_with("std::") && !symbol.ends_with("@plt")
}

/// The module that a `go.mod` declares, or the crates that a `Cargo.toml` does.
fn declared_in(path: &Path) -> Vec<String> {
    let text = || fs::read_to_string(path).unwrap_or_default();
    if path.ends_with("go.mod") {
        let text = text();
        let mut words = text.lines().map(str::split_whitespace);
        let module = words.find_map(|mut it| it.next().filter(|it| *it == "module").and(it.next()));
        return Vec::from_iter(module.map(|path| path.trim_matches('"').to_owned()));
    }
    let is_vendored = || path.with_file_name(".cargo-checksum.json").exists();
    if !path.ends_with("Cargo.toml") || is_vendored() {
        return Vec::new();
    }
    let manifest: toml::Table = text().parse().unwrap_or_default();
    let name = |table| Some(manifest.get(table)?.get("name")?.as_str()?.replace('-', "_"));
    ["package", "lib"].into_iter().filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use oneknob_format::records::{CodeFile, Digest};

    use super::*;

    const BUILD: &str = "/runs/why/steps/build/0123456789ab";

    /// The project's functions among `symbols`, which lie in `file`. Changed ones end in `*`.
    fn found(project: &mut Project, file: &str, symbols: &[&str]) -> Vec<String> {
        project.tasks = vec![TaskId::new("steps", "build", "0123456789ab")];
        let mut stacks = Stacks::default();
        symbols.iter().for_each(|symbol| stacks.locate(symbol, file));
        let stacks = if file.ends_with(".py") { stacks } else { stacks.named().unwrap() };
        let functions = project.functions(&[stacks]).unwrap().into_iter();
        functions.map(|(name, is_changed)| name + if is_changed { "*" } else { "" }).collect()
    }

    fn declaring(file: &str, text: &str) -> Project {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(file), text).unwrap();
        let packages = declared_in(&dir.path().join(file)).into_iter().collect();
        Project { packages, ..Project::default() }
    }

    fn hashed(file: &str, sides: [&[(&str, &str)]; 2]) -> Project {
        let reach = sides.map(|functions| {
            let functions = functions.iter().map(|it| (it.0.into(), it.1.into())).collect();
            let code = CodeFile {
                context: Digest::of(""),
                functions,
                own: BTreeSet::new(),
                sizes: Vec::new(),
            };
            Reach { code: [(format!("steps/build/{file}"), code)].into(), ..Reach::default() }
        });
        Project { reach: Some(reach), ..Project::default() }
    }

    #[test]
    fn a_go_function_is_the_project_s_if_its_module_is() {
        let mut project = declaring("go.mod", "// module x\nmodule a.org/id.v2 // y\n");
        let ours = ["a.org/id%2ev2.New", "a.org/id.v2/hex.(*T).Put", "main.main"];
        let others = ["a.org/id.v20.New", "runtime.goexit", "memeqbody", "bytes.Equal"];
        assert_eq!(
            found(&mut project, &format!("{BUILD}/t"), &[&ours[..], &others].concat()),
            ours
        );
    }

    #[test]
    fn a_rust_function_is_the_project_s_if_its_crate_or_its_trait_is() {
        let mut project = declaring("Cargo.toml", "[package]\nname = 'my-lib'");
        let mangled = |path: &[&str]| {
            let parts = path.iter().map(|part| format!("{}{part}", part.len()));
            format!("_ZN{}17h0123456789abcdefE", String::from_iter(parts))
        };
        let symbols = [
            &["my_lib", "parse"][..],
            &["bench", "main"],
            &["_$LT$T$u20$as$u20$my_lib..Show$GT$", "show"],
            &["_$LT$$RF$my_lib..Id$u20$as$u20$core..Eq$GT$", "eq"],
            &["core", "drop_in_place$LT$my_lib..Id$GT$"],
            &["serde", "parse"],
        ]
        .map(mangled);
        assert_eq!(
            found(&mut project, &format!("{BUILD}/bench-9a"), &symbols.each_ref().map(|it| &**it)),
            [
                "<&my_lib::Id as core::Eq>::eq",
                "<T as my_lib::Show>::show",
                "bench::main",
                "my_lib::parse"
            ]
        );
    }

    #[test]
    fn c_s_functions_are_the_project_s_if_its_build_holds_them() {
        let symbols = ["parse", "_ZN3app4walkEv", "_ZNSt6vector4sizeEv", "_start", "memset@plt"];
        let project = &mut Project::default();
        assert_eq!(found(project, &format!("{BUILD}/app"), &symbols), ["app::walk", "parse"]);
        assert!(found(project, "/usr/lib/libz.so", &symbols).is_empty());
    }

    #[test]
    fn a_function_is_changed_only_where_its_hashes_say_so() {
        let (sort, fill) = ("_ZNSt4list4sortEv", "_ZNSt4list4fillEv");
        let base = [("same.isra.0", "1"), ("edited", "2"), (sort, "3")];
        let arm = [("same", "1"), ("edited", "4"), (sort, "5"), ("new", "6"), (fill, "7")];
        let symbols = arm.map(|(symbol, _)| symbol);
        let project = &mut hashed("app", [&base, &arm]);
        assert_eq!(
            found(project, &format!("{BUILD}/app"), &symbols),
            ["edited*", "new*", "same", "std::list::sort*"]
        );
        assert_eq!(found(project, &format!("{BUILD}/other"), &symbols), ["edited", "new", "same"]);
    }

    #[test]
    fn python_s_functions_are_found_by_their_files() {
        let project =
            &mut hashed("a/b.py", [&[("T.f", "1"), ("g", "2")], &[("T.f", "3"), ("g", "2")]]);
        let names = ["a.b:T.f", "a.b:g"];
        assert_eq!(found(project, &format!("{BUILD}/a/b.py"), &names), ["a.b:T.f*", "a.b:g"]);
        assert!(found(project, &format!("{BUILD}/env/site-packages/a/b.py"), &names).is_empty());
    }
}
