//! What a failed build's own words say of the ways in which a side's copy is unlike the checkout.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use oneknob_format::text::some_of;
use oneknob_runner::source::WORKTREE;
use regex::Regex;

use super::Checkout;

static MISSING: LazyLock<Regex> = LazyLock::new(|| {
    let words = "no such file|not found|no rule to make|cannot find|not exist|no matching files|no module named";
    Regex::new(&format!("(?i){words}")).expect("a fixed pattern")
});

impl Checkout {
    /// A cause with its remedy, but only one that `output` shows.
    pub fn cause_shown_by(&self, output: &str) -> Option<String> {
        if output.contains("not a git repository") {
            return Some(
                "the build asks git, and the copies are no repositories. Give it the answer in --build".to_owned(),
            );
        }
        let lines = output.lines().filter(|line| MISSING.is_match(line));
        let is_in_path = |c: char| c.is_alphanumeric() || "./_-+".contains(c);
        let words = Vec::from_iter(lines.flat_map(|line| line.split(|c| !is_in_path(c))));
        let here = self.path(&self.here);
        let is_outside = |word: &&&str| {
            word.starts_with("../")
                && here.join(word).canonicalize().is_ok_and(|it| !it.starts_with(self.top()))
        };
        if let Some(path) = words.iter().find(is_outside) {
            return Some(format!(
                "{path} lies outside the repository, and from a copy that path leads nowhere. \
                 Give the build its absolute path in --build"
            ));
        }
        let names = BTreeSet::from_iter(words.iter().flat_map(|word| word.rsplit('/').next()));
        let mut absent = self.paths(&["ls-files", "-z", "--others", "--directory"]).ok()?;
        absent.retain(|path| {
            let path = path.trim_end_matches('/');
            names.contains(path.rsplit('/').next().unwrap_or(path)) && !self.lists(path)
        });
        let (how, remedy) = match self.head {
            WORKTREE => ("git ignores", "Add"),
            _ => ("is not committed", "Commit"),
        };
        (!absent.is_empty()).then(|| {
            let named = some_of(&absent, 3);
            format!("the build misses {named}, which {how}, so no copy has it. {remedy} it, or make it with --build")
        })
    }
}
