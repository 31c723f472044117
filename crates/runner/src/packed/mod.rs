//! The tools that travel in a pack: gathering them, and running a cohort among them alone.

mod drivers;
mod gather;
mod portable;
mod root;
mod sandbox;

pub use drivers::SEARCH_PATH as DRIVERS;
pub use gather::{Gathered, gather};
pub use sandbox::{PARENT, check_host, run_among, why_no_sandbox};
