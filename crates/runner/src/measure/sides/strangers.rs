//! Finding a stranger: a file outside the cohort that a visit used in place of one of its side's own.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use oneknob_format::cohort::PLAN;
use oneknob_format::error::{Error, error};
use oneknob_format::privacy;
use oneknob_format::records::{Work, hash_file};
use oneknob_format::text::shell_word;
use oneknob_harness::programs::{is_library, is_machine_code};

use super::compiled::{Traits, includes, is_compiled_source, is_named_after, is_python_extension};
use super::{Side, Tree, Used, are_alike, is_script, is_test_support};
use crate::exec::hashed_files::Stamp;
use crate::exec::study::Study;

pub(super) struct Search<'s> {
    pub study: &'s Study,
    pub used: &'s Used<'s>,
    pub own: &'s Side<'s>,
    pub others: &'s [&'s Side<'s>],
}

impl Search<'_> {
    /// Refuses the visit if it used a stranger.
    pub fn run(&self) -> Result<(), Error> {
        let refusal = (self.in_checkout())
            .or_else(|| self.installed_by_another_side())
            .or_else(|| self.installed_module())
            .or_else(|| self.dependency_of_another_side())
            .or_else(|| self.other_build())
            .or_else(|| self.installed_copy())
            .or_else(|| self.passed_over_by_a_build())
            .or_else(|| self.built_beforehand())
            .or_else(|| self.compiled_from_sources())
            .or_else(|| self.extension_not_loaded())
            .or_else(|| self.bundled_beforehand());
        refusal.map_or(Ok(()), Err)
    }

    /// Whether some other arm has another file, or none, at this path of its like tree.
    fn differs(&self, tree: &Tree, path: &Path) -> bool {
        self.others.iter().any(|other| other.file(tree, path) != self.own.file(tree, path))
    }

    fn is_used(&self, path: &Path) -> bool {
        self.used.own.iter().any(|(_, own)| own == path)
    }

    fn on_disk(&self, tree: &Tree, path: &Path) -> PathBuf {
        self.study.cohort.path(&tree.task.id).join(path)
    }

    /// The machine code of its own that the visit ran, and in which the arms differ.
    fn own_code(&self) -> impl Iterator<Item = PathBuf> {
        let differing = self.used.own.iter().filter(|(tree, path)| self.differs(tree, path));
        differing.map(|(tree, path)| self.on_disk(tree, path)).filter(|path| is_machine_code(path))
    }

    fn runs_own_code(&self) -> bool {
        self.own_code().next().is_some()
    }

    /// The sources that the arms differ in, that run only once they are compiled, and that the visit
    /// did not compile itself.
    fn edited_sources(&self) -> Vec<(&Tree<'_>, &PathBuf)> {
        let is_edited =
            |tree: &Tree, path: &Path| is_compiled_source(path) && self.differs(tree, path);
        if self.used.own.iter().any(|(tree, path)| is_edited(tree, path)) {
            return Vec::new();
        }
        let mut edited =
            Vec::from_iter(self.own.files().filter(|(tree, path)| is_edited(tree, path)));
        edited.sort_by_key(|(_, path)| *path);
        edited
    }

    /// The rest of a path after the checkout that it lies in.
    fn checkout_path<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        self.own
            .0
            .iter()
            .flat_map(|tree| &tree.checkout)
            .find_map(|top| path.strip_prefix(top).ok())
    }

    /// A file in the checkout, where the side has another of its own, or lacks a script that others have.
    fn in_checkout(&self) -> Option<Error> {
        self.used.outside.iter().find_map(|outside| {
            self.own.0.iter().find_map(|tree| {
                let path = outside.strip_prefix(tree.checkout.as_ref()?).ok()?;
                let is_wrong = match self.own.file(tree, path) {
                    Some(ours) => hash_file(outside).is_ok_and(|theirs| theirs.sha256 != ours),
                    None => is_script(path) && self.differs(tree, path),
                };
                is_wrong.then(|| in_place_of(outside, tree, path))
            })
        })
    }

    /// A file that another side's build left outside its tree, as `go install` does.
    fn installed_by_another_side(&self) -> Option<Error> {
        let is_shared = |tree: &Tree| self.own.0.iter().any(|own| own.task.id == tree.task.id);
        let theirs = self.others.iter().flat_map(|side| &side.0).filter(|tree| !is_shared(tree));
        let builds = theirs.filter_map(|tree| self.study.ledger.task(&tree.task.id));
        let installed = BTreeSet::from_iter(builds.flat_map(|it| it.receipt.installed.clone()));
        let is_installed =
            |path: &&PathBuf| installed.contains(&privacy::mask(&path.to_string_lossy()));
        Some(error!(
            "used {}, which another arm's build wrote outside its own tree, so all arms would run \
             the one that was built last",
            self.used.outside.iter().find(is_installed)?.display();
            help: "build into the tree, as `go build -o app .` does, and name the program by a \
                   relative path, such as ./app"
        ))
    }

    /// A file of an installed package, where the side has that package and the arms differ in it.
    fn installed_module(&self) -> Option<Error> {
        let modules =
            self.used.outside.iter().filter(|it| it.extension() != Some(OsStr::new("pyc")));
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (outside, inner) in modules.filter_map(|path| Some((path, package_path(path)?))) {
            by_name.entry(outside.file_name()).or_default().push((outside, inner));
        }
        self.own.files().find_map(|(tree, path)| {
            let (outside, _) =
                by_name.get(&path.file_name())?.iter().find(|it| is_module_at(tree, path, it.1))?;
            let is_stub = || is_test_support(path) && !self.is_version(outside, tree, path);
            (!self.is_used(path) && self.differs(tree, path) && !is_stub())
                .then(|| in_place_of(outside, tree, path))
        })
    }

    /// An installed package that the side's code imports, though only another side's build installs it.
    fn dependency_of_another_side(&self) -> Option<Error> {
        let is_theirs_alone = |module: &Path| {
            let has_it = |side: &Side| side.0.iter().any(|tree| tree.files.contains_key(module));
            let installs_it = |side: &&Side| has_it(side) && !side.has_in_a_source(module);
            !has_it(self.own) && self.others.iter().any(installs_it)
        };
        let modules = self.used.outside.iter().filter_map(|it| Some((it, package_path(it)?)));
        let packages: BTreeMap<_, _> = modules
            .filter(|(_, module)| is_theirs_alone(module))
            .filter_map(|(outside, module)| Some((stem(module.iter().next()?.as_ref())?, outside)))
            .collect();
        let scripts = self.used.own.iter().filter(|(_, it)| !packages.is_empty() && is_python(it));
        scripts.filter_map(|(tree, path)| fs::read_to_string(self.on_disk(tree, path)).ok()).find_map(|text| {
            let imports = text.lines().filter(|line| line.contains("import"));
            let mut words = imports.flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'));
            let (package, outside) = words.find_map(|word| packages.get_key_value(word))?;
            Some(error!(
                "used {}, though only another arm's build installs {package}, so the arms would not \
                 run what they differ in",
                outside.display();
                help: "use an environment without {package}, or install it in every arm's tree"
            ))
        })
    }

    /// A program or library outside, with the name of one that this side built and did not use.
    fn other_build(&self) -> Option<Error> {
        let own_stems = BTreeSet::from_iter(self.used.own.iter().filter_map(|(_, it)| stem(it)));
        // A project's own `cat` or `libz` may well work beside the system's.
        let runs_own = self.runs_own_code();
        let suspects = self.used.outside.iter().filter(|path| {
            let is_apart = self.checkout_path(path).is_some() && package_path(path).is_none();
            (!runs_own || is_apart || is_library(path) && !is_system(path)) && is_machine_code(path)
        });
        let suspects: HashMap<_, _> = suspects.filter_map(|it| Some((stem(it)?, it))).collect();
        self.own.files().find_map(|(tree, path)| {
            let outside = suspects.get(stem(path).filter(|it| !own_stems.contains(it))?)?;
            let is_built = !matches!(tree.task.work, Work::Source(_));
            (is_built && self.differs(tree, path) && is_machine_code(&self.on_disk(tree, path)))
                .then(|| in_place_of(outside, tree, path))
        })
    }

    /// Whether a file outside is like the side's own, or the same as some side's.
    fn is_version(&self, outside: &Path, tree: &Tree, path: &Path) -> bool {
        let mut sides = self.others.iter().chain([&self.own]);
        let is_filled = outside.metadata().is_ok_and(|it| it.len() > 0);
        are_alike(outside, &self.on_disk(tree, path))
            || is_filled
                && hash_file(outside)
                    .is_ok_and(|it| sides.any(|side| side.file(tree, path) == Some(it.sha256)))
    }

    /// Another version of a script or of data that the arms differ in and did not use.
    fn installed_copy(&self) -> Option<Error> {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        // npm, for one, has private copies of packages that a project may well be.
        let is_private = |path: &Path| path.iter().filter(|it| *it == "node_modules").count() > 1;
        for outside in
            self.used.outside.iter().filter(|it| package_path(it).is_none() && !is_private(it))
        {
            by_name.entry(outside.file_name()).or_default().push(outside);
        }
        self.own.files().find_map(|(tree, path)| {
            let namesakes = by_name.get(&path.file_name())?;
            if !self.differs(tree, path) || self.is_used(path) {
                return None;
            }
            // A package's copy of a module from elsewhere is imported under another name.
            let module = module_path(tree, path).unwrap_or(Path::new(""));
            let outside = namesakes.iter().find(|it| {
                it.ends_with(module) && !is_machine_code(it) && self.is_version(it, tree, path)
            })?;
            Some(in_place_of(outside, tree, path))
        })
    }

    /// An installed header or archive, which a build took in place of one that the arms differ in.
    fn passed_over_by_a_build(&self) -> Option<Error> {
        self.own.0.iter().find_map(|tree| {
            let receipt = &self.study.ledger.task(&tree.task.id)?.receipt;
            let (own, outside) =
                receipt.passed_over.iter().find(|(own, _)| self.differs(tree, Path::new(own)))?;
            Some(error!(
                "was built with {outside} in place of its own {own}, so the arms would not run what \
                 they differ in";
                help: "put the tree's own directory first among the -I and -L flags, build its own library, or uninstall that copy"
            ))
        })
    }

    /// The project's machine code as the user built or installed it, where the arms differ in sources
    /// that nothing has compiled for the visit.
    fn built_beforehand(&self) -> Option<Error> {
        let edited = Some(self.edited_sources()).filter(|_| !self.runs_own_code())?;
        let (_, first) = edited.first()?;
        // A script may compile the sources into a cache that all arms share, unless they are there.
        let changed = |path: &Path| Some(Stamp::of(&path.metadata().ok()?).changed());
        let planned = changed(&self.study.cohort.root().join(PLAN));
        let is_compiled_lately = |outside: &Path| {
            changed(outside) > planned
                || outside.extension().is_none()
                    && !is_system(outside)
                    && edited.iter().any(|(_, path)| path.file_stem() == outside.file_name())
        };
        let is_ours = |outside: &&PathBuf| match package_path(outside) {
            Some(inner) => self.has_package_of(inner),
            None => self.is_left_in_checkout(outside) || is_compiled_lately(outside),
        };
        let outside = self.used.outside.iter().filter(|it| is_machine_code(it)).find(is_ours)?;
        Some(unbuilt(outside, first))
    }

    /// An installed program or library that has a source's name, and holds the project's code.
    fn compiled_from_sources(&self) -> Option<Error> {
        let edited = Some(self.edited_sources()).filter(|edited| !edited.is_empty())?;
        let sources = Vec::from_iter(self.own.files().filter(|(_, path)| is_compiled_source(path)));
        let is_named = |outside: &&PathBuf| sources.iter().any(|it| is_named_after(outside, it.1));
        let traits = |(tree, path): &(&Tree, &PathBuf)| Traits::of(&self.on_disk(tree, path));
        self.used.outside.iter().filter(is_named).filter(|it| is_machine_code(it)).find_map(
            |outside| {
                let bytes = fs::read(outside).ok()?;
                // A program is often stripped, and then only some of its sources show in it.
                let is_program = !is_library(outside) && !self.runs_own_code();
                if is_program && sources.iter().any(|source| traits(source).show_in(&bytes)) {
                    return Some(unbuilt(outside, edited[0].1));
                }
                // Code of its own may differ for other reasons, such as the paths that it was built in.
                let is_replaced = |traits: Traits| {
                    traits.show_in(&bytes)
                        && self.own_code().all(|own| traits.are_imported_by(&own))
                };
                Some(unbuilt(outside, edited.iter().find(|it| is_replaced(traits(it)))?.1))
            },
        )
    }

    /// Many packages fall back on Python code where their extension module is missing.
    fn extension_not_loaded(&self) -> Option<Error> {
        if self.runs_own_code() || !self.used.own.iter().any(|(_, path)| is_python(path)) {
            return None;
        }
        let extensions = LazyCell::new(|| {
            let sources = self.own.files().filter(|(_, path)| is_compiled_source(path));
            let sources = sources.map(|(tree, path)| self.on_disk(tree, path));
            Vec::from_iter(sources.filter(|it| is_python_extension(it)))
        });
        let mut edited =
            self.edited_sources().into_iter().filter(|(_, path)| !is_test_support(path));
        let source = edited.find(|(tree, path)| {
            extensions.iter().any(|it| *it == self.on_disk(tree, path) || includes(it, path))
        });
        let (_, changed) = source.or_else(|| self.misplaced_extension())?;
        Some(error!(
            "loaded no extension module that its arm built, so the change in {} would not be timed",
            changed.display();
            help: "build it beside its package, as in --build 'python setup.py build_ext -i'"
        ))
    }

    /// An extension module that the arms differ in, where no build put one among the sources.
    fn misplaced_extension(&self) -> Option<(&Tree<'_>, &PathBuf)> {
        let is_source = |tree: &Tree| matches!(tree.task.work, Work::Source(_));
        let sources = self.own.files().filter(|(tree, _)| is_source(tree));
        let dirs = BTreeSet::from_iter(sources.map(|(_, path)| path.parent()));
        let built = Vec::from_iter(self.own.files().filter(|(_, path)| {
            let is_tagged =
                [".cpython-", ".abi3."].iter().any(|it| path.to_string_lossy().contains(it));
            is_tagged && is_library(path) && package_path(path).is_none()
        }));
        let is_in_place = built.iter().any(|(_, path)| dirs.contains(&path.parent()));
        let changed = built.into_iter().filter(|(tree, path)| self.differs(tree, path));
        changed.min_by_key(|(_, path)| *path).filter(|_| !is_in_place)
    }

    /// A script that the user made in the checkout, where the arms differ in scripts of that language
    /// and the visit used nothing that they differ in.
    fn bundled_beforehand(&self) -> Option<Error> {
        if self.used.own.iter().any(|(tree, path)| self.differs(tree, path)) {
            return None;
        }
        let scripts = self.used.outside.iter().filter(|it| is_script(it));
        scripts.filter(|it| self.is_left_in_checkout(it)).find_map(|outside| {
            let edited = self.own.files().filter(|(tree, path)| {
                language(path) == language(outside) && self.differs(tree, path)
            });
            Some(unbuilt(outside, edited.map(|(_, path)| path).min()?))
        })
    }

    /// Whether a file is the checkout's alone. Environments and tools' directories hold what others wrote.
    fn is_left_in_checkout(&self, outside: &Path) -> bool {
        let is_tools = |dir: &Path| {
            let name = dir.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with('.')
                || name == "node_modules"
                || ["pyvenv.cfg", "conda-meta"].iter().any(|it| dir.join(it).exists())
        };
        self.checkout_path(outside).is_some_and(|inner| {
            !self.own.0.iter().any(|tree| tree.files.contains_key(inner))
                && !outside.ancestors().take(inner.iter().count()).any(is_tools)
        })
    }

    /// Whether the side has the package or the source of an installed extension module.
    fn has_package_of(&self, extension: &Path) -> bool {
        let mut parts = extension.iter();
        match (parts.next(), parts.next()) {
            (Some(package), Some(_)) => {
                let init = Path::new(package).join("__init__.py");
                self.own.files().any(|(tree, path)| is_module_at(tree, path, &init))
            }
            _ => self
                .own
                .files()
                .any(|(_, path)| is_compiled_source(path) && stem(path) == stem(extension)),
        }
    }
}

/// Whether a file of a tree would be installed as `module`. A copy inside another package is
/// vendored, and has another name.
fn is_module_at(tree: &Tree, path: &Path, module: &Path) -> bool {
    path.ends_with(module) && module_path(tree, path).is_none_or(|own| module.ends_with(own))
}

/// The path of a file from the outermost Python package that it lies in.
fn module_path<'p>(tree: &Tree, path: &'p Path) -> Option<&'p Path> {
    // The top of a tree and its `src` are where packages lie, even with a stray `__init__.py`.
    let dirs = path.ancestors().skip(1).filter(|dir| !["", "src"].map(Path::new).contains(dir));
    let top = dirs.filter(|dir| tree.files.contains_key(&dir.join("__init__.py"))).last()?;
    path.strip_prefix(top.parent()?).ok()
}

/// The rest of a path after the directory that Python installs packages in.
fn package_path(path: &Path) -> Option<&Path> {
    let is_site = |dir: &&Path| dir.ends_with("site-packages") || dir.ends_with("dist-packages");
    path.strip_prefix(path.ancestors().find(is_site)?).ok()
}

fn stem(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()?.split('.').next()
}

fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "py")
}

fn is_system(path: &Path) -> bool {
    ["/bin", "/lib", "/usr/bin", "/usr/lib"].iter().any(|it| path.starts_with(it))
}

fn language(script: &Path) -> Option<&str> {
    let ending = script.extension()?.to_str()?;
    Some(if ["cjs", "jsx", "mjs", "ts", "tsx"].contains(&ending) { "js" } else { ending })
}

fn unbuilt(outside: &Path, edited: &Path) -> Error {
    error!(
        "used {}, which no arm built, so the edit of {} would not be timed",
        outside.display(), edited.display();
        help: "say how it is built, as in --build make, and use the copy that this makes in each \
               arm's own tree. A program that all arms should share can be a tool"
    )
}

fn in_place_of(outside: &Path, tree: &Tree, own: &Path) -> Error {
    let remedy = if is_python(own) || package_path(outside).is_some() {
        let is_package = |dir: &&Path| tree.files.contains_key(&dir.join("__init__.py"));
        let top = own.ancestors().filter(is_package).last().unwrap_or(own);
        let kind = if matches!(tree.task.work, Work::Source(_)) { "source" } else { "step" };
        let dir =
            format!("{{{{{kind}.{}}}}}/{}", tree.task.name, top.parent().unwrap_or(top).display());
        let setting = format!("measure.env.PYTHONPATH={}", dir.trim_end_matches('/'));
        format!(
            "an installed copy leads there, editable or not. Uninstall it, or put the arm's own first: --set {}",
            shell_word(&setting)
        )
    } else {
        "look for that place in PATH, LD_LIBRARY_PATH, an rpath or the command, and name the file in \
         the arm's own tree. A file that all arms should share can be a source or a tool of its own".to_owned()
    };
    error!(
        "used {} in place of its own {}, so the arms would not run what they differ in",
        outside.display(), own.display();
        help: "{remedy}"
    )
}
