//! `oneknob ablate`.

use anyhow::Result;
use oneknob_format::error::{Code, refuse};
use oneknob_format::records::{Ablation, Digest, SEARCH_RULES, Search, Studied};
use oneknob_format::text::count;
use oneknob_study::manifest::{self, Arm, Put};

use super::load::{Selection, plan_of};
use super::say;
use super::search::{Start, VariedStudy};
use super::vs::{Sides, head_words};
use crate::project::take_patch;

/// The knob that holds an arm's patch.
const PATCH: &str = "patch";

/// Which parts of the patch made it faster, or slower? Finds the smallest patch that does the same
///
/// It takes the flags of `vs`. Your checkout is only read. It exits with 0 when it finds such parts or no
/// change, and with 5 when it is undecided.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob ablate
  oneknob ablate v1.4 --by commit --filter parse
  oneknob ablate HEAD --build 'make -j2' -- ./lz4 -9 -c big.txt")]
#[command(mut_arg("accept_output", |it| it.help("Time parts whose command prints something else than on the base")))]
pub struct Args {
    #[command(flatten)]
    sides: Sides,
    /// What one part of the patch is
    #[arg(long, value_name = "PART", value_parser = ["hunk", "file", "commit"], default_value = "hunk")]
    by: String,
    /// Follow this benchmark or metric [default: the largest proven loss, or else gain]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    follow: Option<String>,
    /// Override a key of the manifest, as in `--set analysis.margin=1%`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print the manifest of the whole patch against its base, for `oneknob run`, and run nothing
    #[arg(long, conflicts_with_all = ["export_markdown", "out"])]
    print_manifest: bool,
    #[command(flatten)]
    start: Start,
}

pub fn run(args: Args) -> Result<Code> {
    let selection = Selection { set: args.set, case: Vec::new() };
    selection.refuse_secrets()?;
    let (project, base, mut whole) = args.sides.study(&selection.set)?;
    if !whole.analysis.same_output {
        whole.verify.iter_mut().for_each(|rule| rule.compare = Some(manifest::Compare::None));
    }
    let text = whole.to_toml();
    let plan = plan_of(text.as_bytes(), "the generated manifest".as_ref(), &selection)?;
    let mut manifest = manifest::parse_again(text.as_bytes(), &selection.set);
    if args.print_manifest {
        return super::print(manifest.written_by("ablate")).map(|()| Code::Done);
    }
    let by = serde_json::from_value(args.by.into())?;
    let (parts, files) = project.checkout.parts_since(&base.commit, by)?;
    if parts.is_empty() {
        refuse!(
            "{} does not differ from {}, so there is no patch to take apart", head_words(&project), base.words;
            help: "name an older commit, as in `oneknob ablate HEAD~`"
        );
    }
    if !args.start.quiet {
        say(&format!(
            "Taking apart {} since {}: {:.10}",
            count(parts.len(), "part"),
            base.words,
            base.commit
        ));
        project.summary().iter().chain(&project.withheld_variables()).for_each(|line| say(line));
    }
    take_patch(&mut manifest, &base.commit, PATCH);
    manifest.arms.put("base", Arm::default());
    (manifest.name, manifest.question) = (Some("ablate".to_owned()), None);
    let text = manifest.written_by("ablate");
    let dir = project.checkout.top().to_owned();
    let study = VariedStudy { manifest, knob: PATCH.to_owned(), dir, case_filters: Vec::new() };
    let (follow, fail_beyond, cache) =
        (args.follow, plan.analysis.fail_beyond, !args.start.no_cache);
    let ablation = Ablation {
        rules: SEARCH_RULES,
        parts,
        base: base.commit,
        by,
        patches: files.iter().map(|(name, bytes)| (name.clone(), Digest::of(bytes))).collect(),
        study: Studied { follow, fail_beyond, cache, ..study.record(&text, &plan) },
        ..Ablation::default()
    };
    args.start.run("ablate", Search::Ablate(ablation), &text, &files)
}
