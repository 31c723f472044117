//! `--slice`, for every subcommand that times commands.

use std::ffi::OsString;

use oneknob_study::manifest::{Duration, Scalar};

const FLAG: &str = "--slice";

#[derive(clap::Args, Clone, Copy, Default)]
#[group(skip)]
pub struct Slice {
    /// Run the commands at once, taking turns for so long each, so that they meet the same noise [default: 16ms]
    #[arg(long = "slice", value_name = "DURATION", value_parser = Duration::parse)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "16ms")]
    pub length: Option<Duration>,
}

/// The flag needs no value, so the next word is its value only if that is a duration.
pub fn with_length_joined(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_length = |word: &OsString| word.to_str().is_some_and(|it| Duration::parse(it).is_ok());
    let mut pairs = arguments.windows(2).take_while(|pair| pair[0] != "--");
    if let Some(at) = pairs.position(|pair| pair[0] == FLAG && is_length(&pair[1])) {
        let length = arguments.remove(at + 1);
        arguments[at].extend(["=".into(), length]);
    }
    arguments
}
