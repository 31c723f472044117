//! The files that git ignores and that steer a build, such as `go.work` or `.cargo/config.toml`.
//!
//! No side's tree has them, and without them a side would not be built as the user builds it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::cohort::stays_inside;
use oneknob_format::error::refuse;
use oneknob_format::privacy::files::looks_like_credential;
use oneknob_format::privacy::names::may_hold_secret;
use oneknob_format::privacy::urls::has_password;
use oneknob_format::text::some_of;
use oneknob_harness::Toolchain;
use oneknob_harness::project::upwards;
use oneknob_runner::source::WORKTREE;
use oneknob_study::manifest::{Manifest, Put};
use regex::Regex;

use crate::project::command::quoted;
use crate::project::study::path_source;
use crate::project::{Checkout, Project};

/// For the ending of a file of the project's, the settings that its tool reads beside it or above it.
const SETTINGS: [(&str, &[&str]); 3] = [
    (".go", &["go.work", "go.work.sum", "go.mod", "go.sum", "default.pgo"]),
    (
        "Cargo.toml",
        &[
            ".cargo/config",
            ".cargo/config.toml",
            "Cargo.lock",
            "rust-toolchain",
            "rust-toolchain.toml",
        ],
    ),
    ("CMakeLists.txt", &["CMakePresets.json", "CMakeUserPresets.json"]),
];

impl Project {
    /// Makes a source of each such file, and returns the lines that give it to a side which lacks it.
    /// Where only commits are to be timed, nothing is lent.
    pub(super) fn lend_settings(&self, manifest: &mut Manifest) -> Result<Vec<String>> {
        let checkout = &self.checkout;
        if checkout.head != WORKTREE {
            return Ok(Vec::new());
        }
        let mut paths = self.tool_settings();
        for path in &paths {
            self.admit(path)?;
        }
        if self.flags.build.is_some() {
            // One that `configure` made would give the base the head's settings, or the checkout's code.
            let is_made =
                |path: &String| self.names_checkout(path) || may_be_generated(checkout, path);
            let (withheld, rest): (Vec<_>, Vec<_>) = (included_files(checkout).into_iter())
                .partition(|it| looks_like_credential(checkout.top(), it));
            withheld.iter().try_for_each(|path| self.do_without(path))?;
            let (made, own): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_made);
            manifest.caveats.extend((!made.is_empty()).then(|| {
                format!(
                    "the build includes {}, which git ignores and which seems to be generated, so a side \
                     has it only if --build makes it",
                    some_of(&made, 3)
                )
            }));
            paths.extend(own);
        }
        self.check_outer_workspace()?;
        let mut lines = Vec::new();
        for (path, number) in paths.iter().zip(1..) {
            let (name, real) = (format!("setting{number}"), checkout.path(path).canonicalize()?);
            let file = quoted(&real.file_name().unwrap_or_default().to_string_lossy());
            let (from, to) =
                (format!("{{{{source.{name}}}}}/{file}"), quoted(&format!("./{path}")));
            let dir = quoted(&format!("./{}", path.rsplit_once('/').map_or("", |it| it.0)));
            manifest.sources.put(name, path_source(&real));
            // It is dated far back, so that a rule which makes it from the side's own files runs.
            lines.push(format!(
                "[ -e {to} ] || {{ mkdir -p {dir}; install -m644 {from} {to}; touch -t 200001010000 {to}; }}"
            ));
        }
        Ok(lines)
    }

    fn tool_settings(&self) -> Vec<String> {
        let mut paths = BTreeSet::new();
        for (ending, names) in SETTINGS {
            let is_used = self.flags.build.is_some()
                || match self.toolchain() {
                    // A command such as `go run` builds as it runs.
                    Some(Toolchain::Go) | None => ending == ".go",
                    Some(Toolchain::Cargo) => ending == "Cargo.toml",
                    Some(_) => false,
                };
            let files = self.checkout.files.iter().filter(|it| is_used && it.ends_with(ending));
            for dir in BTreeSet::from_iter(files.flat_map(|file| upwards(file))) {
                paths.extend(names.iter().map(|name| format!("{dir}{name}")));
            }
        }
        // Under cargo's harnesses the sides share a lock file in a way of their own.
        let shares_lock = self.toolchain() == Some(Toolchain::Cargo);
        paths.retain(|path| !(shares_lock && path.ends_with("Cargo.lock")));
        paths.into_iter().filter(|path| is_ignored(&self.checkout, path)).collect()
    }

    /// Refuses a file that no side can be given.
    fn admit(&self, path: &str) -> Result<()> {
        static TOKEN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?m)^[^#\n]*\btoken"?\s*="#).expect("a fixed pattern"));
        if self.names_checkout(path) {
            refuse!(
                "git ignores {path}, which steers the build and names the checkout by its absolute \
                 path, so both sides would be built from the same files";
                help: "write that path relative to the file"
            );
        }
        let has_token = path.contains(".cargo/") && TOKEN.is_match(&self.checkout.text(path));
        if has_token || looks_like_credential(self.checkout.top(), path) {
            refuse!(
                "git ignores {path}, which steers the build, and it holds a secret that no cohort may keep";
                help: "move the secret to a variable, and give --pass-env NAME. A registry's token \
                       belongs in ~/.cargo/credentials.toml, where `cargo login` puts it"
            );
        }
        Ok(())
    }

    /// No side gets an included file of credentials, so this refuses one that also sets up the build.
    fn do_without(&self, path: &str) -> Result<()> {
        static SETTING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^[ \t]*(?:export +)?(\w+)[ \t]*[:?+]?=[ \t]*(\S+)")
                .expect("a fixed pattern")
        });
        let scripts = self.checkout.files.iter().filter(is_build_script);
        let scripts = Vec::from_iter(scripts.map(|it| self.checkout.text(it))).join("\n");
        let has_word = |text: &str, word: &str| {
            text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == word)
        };
        let is_used = |name: &str| {
            name.ends_with("FLAGS") || ["CC", "CXX"].contains(&name) || has_word(&scripts, name)
        };
        let is_given = |name: &str| self.flags.build.iter().any(|build| has_word(build, name));
        let text = self.checkout.text(path);
        let settings = SETTING.captures_iter(&text).map(|found| found.extract().1);
        let settings = settings.filter(|[name, value]| {
            !may_hold_secret(name, value)
                && !has_password(value)
                && is_used(name)
                && !is_given(name)
        });
        let names = Vec::from_iter(settings.map(|[name, _]| name.to_owned()));
        if let Some(first) = names.first() {
            refuse!(
                "the build takes {} from {path}, which no side gets, since it looks like a credential",
                some_of(&names, 3);
                help: "give each in the build, as in --build 'make {first}=...', with no value if it does \
                       not matter; or move them to an included file of their own"
            );
        }
        Ok(())
    }

    fn names_checkout(&self, path: &str) -> bool {
        let (text, top) = (self.checkout.text(path), self.checkout.top().to_string_lossy());
        let goes_on = |next: char| next.is_alphanumeric() || "-_.".contains(next);
        text.split(&*top).skip(1).any(|rest| !rest.starts_with(goes_on))
    }

    /// A Go workspace above the checkout cannot be lent. Without it, one of the project's modules
    /// would be built with the released version of another.
    fn check_outer_workspace(&self) -> Result<()> {
        let checkout = &self.checkout;
        let is_module = |path: &&String| path.rsplit('/').next() == Some("go.mod");
        let has_several = checkout.files.iter().filter(is_module).count() > 1;
        let is_used = self.toolchain().is_none_or(|it| it == Toolchain::Go);
        let is_off = std::env::var_os("GOWORK").is_some_and(|value| value == "off");
        let here = checkout.path(&checkout.here);
        let nearest = here.ancestors().map(|dir| dir.join("go.work")).find(|file| file.is_file());
        match nearest.filter(|file| !file.starts_with(checkout.top())) {
            Some(file) if has_several && is_used && !is_off => refuse!(
                "the Go workspace {} lies outside the repository, so no side can have it", file.display();
                help: "run `go work init` and `go work use -r .` at the top of the repository, or set \
                       GOWORK=off to build each module with the versions in its go.mod"
            ),
            _ => Ok(()),
        }
    }
}

fn is_ignored(checkout: &Checkout, path: &str) -> bool {
    checkout.path(path).is_file() && !checkout.lists(path)
}

/// Whether any of the project's code names this file other than to include it, or is its template.
fn may_be_generated(checkout: &Checkout, path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_prose = |file: &&String| {
        file.contains("README") || [".md", ".rst", "ignore"].iter().any(|it| file.ends_with(it))
    };
    let may_write = |line: &str| {
        let only_reads = ["include", "wildcard", "EXISTS"].iter().any(|word| line.contains(word));
        line.contains(name)
            && !line.trim_start().starts_with('#')
            && (!only_reads || line.contains('>'))
    };
    let mut code = checkout.files.iter().filter(|file| !is_prose(file));
    checkout.lists(&format!("{path}.in"))
        || code.any(|file| checkout.text(file).lines().any(may_write))
}

fn is_build_script(path: &&String) -> bool {
    ["akefile", ".mk", "CMakeLists.txt", ".cmake"].iter().any(|it| path.ends_with(it))
}

/// The ignored files that a Makefile or a script of CMake's includes by name, and has no rule for.
fn included_files(checkout: &Checkout) -> BTreeSet<String> {
    static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?mi)^[ \t]*[-s]?include[ \t(]+([^#\n]*)").expect("a fixed pattern")
    });
    static DIRECTORY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$[({](\w+_(SOURCE|LIST)_DIR|CURDIR)[)}]/").expect("a fixed pattern")
    });
    // Lists of dependencies are products of a build.
    let is_setting = |name: &str| {
        let name = name.rsplit('/').next().unwrap_or(name);
        !name.ends_with(".d") && !name.contains("dep")
    };
    let mut paths = BTreeSet::new();
    for script in checkout.files.iter().filter(is_build_script) {
        let text = DIRECTORY.replace_all(&checkout.text(script), "").into_owned();
        let has_rule = |name: &str| {
            let mut rules = text.lines().filter_map(|line| line.split_once(':'));
            rules.any(|(targets, _)| targets.split_whitespace().any(|target| target == name))
        };
        let lists = INCLUDE.captures_iter(&text).filter_map(|found| found.get(1));
        let names = lists.flat_map(|list| list.as_str().split([' ', '\t', '\r', '"', '(', ')']));
        for name in names.filter(|name| !name.is_empty() && is_setting(name) && !has_rule(name)) {
            let name = name.trim_start_matches("./").trim_start_matches("../");
            let places = upwards(script).map(|dir| format!("{dir}{name}"));
            paths.extend(
                places.filter(|it| stays_inside(Path::new(it)) && is_ignored(checkout, it)),
            );
        }
    }
    paths
}
