//! Linking a step's programs and libraries again, with their functions in a seeded layout.
//!
//! While the step runs, this binary stands in for parts of the compilers and records each link. The
//! records of what the step keeps join its result. A layout replays them; see `docs/layouts.md`.

mod arguments;
mod binary;
mod layout;
mod placement;
mod record;
mod recorder;
mod replay;
mod stand_in;

pub(crate) use binary::{Binary, Linker};
pub use layout::{Request, make};
pub(crate) use record::{Kept, Link, OWN, Store};
pub use recorder::{Recorder, is_plain_path};
pub use stand_in::serve_if_asked;

use oneknob_format::error::Error;
use oneknob_format::records::{Caution, WarningKind};

/// Says that something keeps the layout that it was built with.
fn caution(why: Error) -> Caution {
    let message = format!("{}. The remedy is to {}", why.message, why.help.join(", or "));
    Caution::new(WarningKind::LayoutNotVaried, message)
}

fn not_varied(paths: &[String], why: Error) -> Caution {
    const MOST_NAMED: usize = 3;
    let mut named = paths[..paths.len().min(MOST_NAMED)].join(", ");
    if paths.len() > MOST_NAMED {
        named += &format!(" and {} more", paths.len() - MOST_NAMED);
    }
    caution(why.after(format_args!("the layout of {named} was not varied: ")))
}
