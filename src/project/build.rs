//! The step that builds each side of a project's study.

mod adopted;
mod beside;
mod ignored;
mod version;

pub use adopted::adopt;
pub use beside::repoint;

use anyhow::Result;
use oneknob_harness::drive::WARM;
use oneknob_harness::project::Suite;
use oneknob_harness::{Toolchain, workspace_root};
use oneknob_study::manifest::{Manifest, Put, Run, Step, escaped};

use super::Project;
use super::command::quoted;
use super::study::{harness_words, path_source};

impl Project {
    /// `build` is the command that builds the suite's benchmarks.
    pub(super) fn add_suite_build(
        &self,
        manifest: &mut Manifest,
        suite: &Suite,
        build: Vec<String>,
        base: &str,
        commits: &[String],
    ) -> Result<()> {
        let is_cargos = self.toolchain() == Some(Toolchain::Cargo);
        let lock = is_cargos.then(|| self.shared_lock(manifest, suite, base, commits)).flatten();
        let lent = self.lend(manifest, commits)?;
        let [before, last] = self.surroundings(manifest, commits)?;
        let edit = self.harness.filter(|harness| harness.before_build().is_some());
        let edit = edit.map(|harness| script_of(&harness_words("edit", harness, Vec::new(), &[])));
        let before = Vec::from_iter(lock.into_iter().chain(before).chain(edit));
        let mut step = match self.flags.build.is_none() && before.is_empty() && lent.is_empty() {
            true => Step { run: Run::words(build), ..self.bare_build() },
            false => self.own_build(before, [lent, vec![script_of(&build)], last].concat()),
        };
        if is_cargos {
            step.incremental = vec![WARM.into()];
        }
        manifest.steps.put("build", step);
        Ok(())
    }

    /// Returns whether the user's command needs a step at all.
    pub(super) fn add_command_build(
        &self,
        manifest: &mut Manifest,
        commits: &[String],
    ) -> Result<bool> {
        let [before, last] = self.surroundings(manifest, commits)?;
        let after = [self.lend(manifest, commits)?, last].concat();
        let is_built = self.flags.build.is_some() || !before.is_empty() || !after.is_empty();
        if is_built {
            manifest.steps.put("build", self.own_build(before, after));
        }
        Ok(is_built)
    }

    /// The lines that give a copy what the build finds around the checkout, and those that end that.
    fn surroundings(
        &self,
        manifest: &mut Manifest,
        commits: &[String],
    ) -> Result<[Vec<String>; 2]> {
        let (adopted, settings) =
            (self.adopt_benchmarks(manifest, commits)?, self.lend_settings(manifest)?);
        let ([point, point_back], [init, remove]) =
            (self.lend_neighbours(manifest, commits), self.lend_version());
        Ok([[adopted, settings, point, init].concat(), [point_back, remove].concat()])
    }

    /// The line that gives a side with no lock file the checkout's, or else one resolved for the base.
    fn shared_lock(
        &self,
        manifest: &mut Manifest,
        suite: &Suite,
        base: &str,
        commits: &[String],
    ) -> Option<String> {
        let root = workspace_root(&self.checkout.tree(), &suite.dir);
        let lock = format!("{root}Cargo.lock");
        if commits.iter().all(|commit| self.checkout.has_at(commit, &lock)) {
            return None;
        }
        let own = quoted(&format!("./{lock}"));
        let line = |from: &str| Some(format!("[ -e {own} ] || install -m644 {from} {own}"));
        if self.checkout.path(&lock).is_file() {
            manifest.sources.put("lock", path_source(&self.checkout.path(&lock)));
            return line("{{source.lock}}/Cargo.lock");
        }
        manifest.sources.put("base", self.git_source(&escaped(base)));
        let cargo_toml = format!("--manifest-path={}Cargo.toml", escaped(root));
        let update = ["cargo", "update", "--workspace", &cargo_toml].map(str::to_owned);
        let [point, _] = self.lend_neighbours(manifest, commits);
        let step = Step {
            source: Some("base".into()),
            run: match point.is_empty() {
                true => Run::words(update),
                false => Run::script([point, vec![script_of(&update)]].concat().join("\n")),
            },
            outputs: Some(vec![escaped(&globset::escape(&lock)).into()]),
            ..Step::default()
        };
        manifest.steps.put("lock", step);
        line(&format!("{{{{step.lock}}}}/{}", quoted(&lock)))
    }

    fn bare_build(&self) -> Step {
        Step { source: Some("project".into()), relink: self.relinks(), ..Step::default() }
    }

    /// A step that runs the user's script, if there is one, between lines of ours.
    fn own_build(&self, before: Vec<String>, after: Vec<String>) -> Step {
        let mut lines = before;
        if let Some(script) = &self.flags.build {
            lines.push(
                "export GIT_OPTIONAL_LOCKS=0 # git must not write the index of the checkout above"
                    .to_owned(),
            );
            let enter = self
                .checkout
                .here
                .strip_suffix('/')
                .map(|dir| format!("cd {}\n", quoted(&format!("./{dir}"))));
            let script = enter.unwrap_or_default() + &escaped(script);
            lines.push(if after.is_empty() { script } else { format!("(\n{script}\n)") });
        }
        lines.extend(after);
        let incremental = Vec::from_iter(self.flags.build.as_ref().map(|_| "*".into()));
        Step { run: Run::script(lines.join("\n") + "\n"), incremental, ..self.bare_build() }
    }
}

/// Words of manifest text as a line of a script. A placeholder holds inside quotes too.
fn script_of(words: &[String]) -> String {
    let word = |word: &String| match word.starts_with("{{tool.") {
        true => word.clone(),
        false => oneknob_format::text::shell_word(word).into_owned(),
    };
    Vec::from_iter(words.iter().map(word)).join(" ")
}
