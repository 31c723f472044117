//! Builds that ask git for their version, as `git describe`, vergen and setuptools-scm do.
//!
//! A side's copy has no history. While such a build runs, the copy is a repository of one empty commit
//! with the checkout's latest tag. So all sides get the same version, which is no difference between them.

use std::sync::LazyLock;

use regex::Regex;

use crate::project::Project;
use crate::project::command::quoted;

/// It has no settings of the user's, and makes the same commit at any time.
const GIT: &str = "GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_AUTHOR_DATE=2000-01-01T00:00Z \
                   GIT_COMMITTER_DATE=2000-01-01T00:00Z git -c user.name=oneknob -c user.email=";

fn asks_for_version(text: &str) -> bool {
    static QUESTION: LazyLock<Regex> = LazyLock::new(|| {
        let git =
            r#"(?:\b(?i:git)|GIT_EXECUTABLE)\b[^\n|;&]*\b(?:describe|rev-parse|rev-list|log)\b"#;
        let tools = r#"new\("git"\)|vergen|git[-_]version|setuptools[-_]scm|hatch-vcs|versioneer"#;
        Regex::new(&format!("{git}|{tools}")).expect("a fixed pattern")
    });
    text.lines().any(|line| !line.trim_start().starts_with('#') && QUESTION.is_match(line))
}

impl Project {
    /// The lines that go before a build, and those that go after it.
    pub(super) fn lend_version(&self) -> [Vec<String>; 2] {
        const CARGOS: [&str; 2] = ["build.rs", "Cargo.toml"];
        const OTHERS: [&str; 9] = [
            "akefile",
            ".mk",
            "CMakeLists.txt",
            ".cmake",
            "meson.build",
            "configure.ac",
            "version.sh",
            "setup.py",
            "pyproject.toml",
        ];
        let is_read = |path: &&String| {
            let is_among = |endings: &[&str]| endings.iter().any(|it| path.ends_with(it));
            self.may_build_with(oneknob_harness::Toolchain::Cargo) && is_among(&CARGOS)
                || self.flags.build.is_some() && is_among(&OTHERS)
        };
        let texts = self.checkout.files.iter().filter(is_read).map(|it| self.checkout.text(it));
        if !self.flags.build.iter().cloned().chain(texts).any(|text| asks_for_version(&text)) {
            return Default::default();
        }
        let tag = self.checkout.line(&["describe", "--tags", "--abbrev=0"]);
        let tag = quoted(tag.as_deref().unwrap_or("v0.0.0"));
        let before = format!(
            "(\nown_git() {{ {GIT} \"$@\"; }} # the build asks git for its version\n\
             own_git init -q --template=\nown_git commit -q --allow-empty -m copy\nown_git tag -m copy -- {tag}\nown_git add --intent-to-add .\n)"
        );
        [vec![before], vec!["rm -rf .git".to_owned()]]
    }
}
