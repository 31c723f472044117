//! Reading a file of results, within a limit.

use std::fs;
use std::path::Path;

use oneknob_format::error::error;
use oneknob_format::text::plain;

use super::Result;

/// The largest file of results that is read whole. Traces are streamed, and have their own limit.
pub const MAX_BYTES: u64 = 256 << 20;

pub fn load(file: &Path) -> Result<Vec<u8>> {
    let name = || plain(&file.file_name().unwrap_or_default().to_string_lossy()).into_owned();
    match fs::metadata(file) {
        Ok(metadata) if metadata.len() > MAX_BYTES => Err(error!(
            "{} holds {} bytes, and the limit for readings is {} MiB",
            name(),
            metadata.len(),
            MAX_BYTES >> 20;
            help: "report less in a run"
        )),
        _ => fs::read(file).map_err(|error| error!("cannot read {}: {error}", name())),
    }
}
