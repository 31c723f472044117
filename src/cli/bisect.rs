//! `oneknob bisect`.

use anyhow::Result;
use oneknob_format::error::Code;
use oneknob_format::records::{Bisection, Search, Skip, Studied};

use super::revisions;
use super::search::searched_cases;

/// Which commit made it slower, or faster? Searches a range, and confirms what it names
///
/// It takes the flags of `vs`, or a manifest. Your checkout is only read. It exits with 0 when it finds
/// a culprit or no change, and with 5 when it is undecided.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob bisect v1.4..HEAD --filter parse
  oneknob bisect main~40..main --build 'make -j2' -- ./lz4 -9 -c big.txt
  oneknob bisect v1.4..v1.5 --manifest study.toml --knob rev")]
#[command(mut_arg("fail_beyond", |it| it.help("Exit with 1 if a culprit is proven to lose more than this")))]
pub struct Args {
    #[command(flatten)]
    revisions: revisions::Args,
    /// Follow this case, benchmark or metric [default: the largest proven loss, or else gain]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    follow: Option<String>,
    /// Time every benchmark and commit, even those that a change cannot reach
    #[arg(long)]
    all: bool,
}

pub fn run(Args { revisions: args, follow, all }: Args) -> Result<Code> {
    let (range, mut study) = args.resolve("bisect", Skip::Untouched)?;
    if all {
        study.manifest.replay.skip = Skip::Nothing;
    }
    let text = study.manifest.written_by("bisect");
    if args.print_manifest {
        return super::print(text).map(|()| Code::Done);
    }
    let plan = study.load(&study.manifest)?.plan;
    if !plan.analysis.holdout.is_empty() {
        study.case_filters = searched_cases(&plan)?;
    }
    let fail_beyond = args.flags.fail_beyond.and(plan.analysis.fail_beyond);
    let search = Search::Bisect(Bisection {
        range: args.range,
        good: range.good,
        bad: range.bad,
        commits: range.commits,
        study: Studied {
            follow,
            fail_beyond,
            cache: !args.start.no_cache,
            ..study.record(&text, &plan)
        },
        ..Bisection::default()
    });
    args.start.run("bisect", search, &text, &[])
}
