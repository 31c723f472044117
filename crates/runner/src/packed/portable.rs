//! A copy of oneknob that runs among any files, since it names its own libraries by their paths.
//!
//! A pack's C library may be older than the one that this oneknob needs, and the pack's commands must
//! get their own. `LD_LIBRARY_PATH` would reach them too, and starting oneknob through its loader
//! would keep it from finding its own file.

use std::fs::{self, Permissions};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};
use oneknob_harness::programs::own_executable;

use crate::exec::outside::places::OWN_IN_SANDBOX;
use crate::sys::loader;

/// Fills the directory that will be seen as [`OWN_IN_SANDBOX`].
pub fn install(dir: &Path) -> Result<()> {
    let own = own_executable()?;
    let mut bytes = fs::read(&own)?;
    if let Some(dynamic_loader) = loader::started_with(&own).filter(|it| it.is_absolute()) {
        fs::copy(&dynamic_loader, dir.join("ld"))?;
        let place = section(&bytes, ".interp")?;
        overwrite(&mut bytes[place], &format!("{OWN_IN_SANDBOX}/ld"))?;
        let names = section(&bytes, ".dynstr")?;
        let variables = Vec::from_iter(std::env::vars_os());
        let libraries = loader::libraries(&own, &variables).into_iter();
        let libraries = libraries.filter(|it| it.file_name() != dynamic_loader.file_name());
        for (number, library) in libraries.enumerate() {
            let name = library.file_name().unwrap_or_default().as_bytes();
            let mut strings = bytes[names.clone()].split_inclusive_mut(|byte| *byte == 0);
            if let Some(place) = strings.find(|string| string.strip_suffix(b"\0") == Some(name)) {
                overwrite(place, &format!("{OWN_IN_SANDBOX}/{number}"))?;
                fs::copy(&library, dir.join(number.to_string()))?;
            }
        }
    }
    fs::write(dir.join("oneknob"), bytes)?;
    Ok(fs::set_permissions(dir.join("oneknob"), Permissions::from_mode(0o755))?)
}

fn section(program: &[u8], name: &str) -> Result<Range<usize>> {
    let found = object::File::parse(program)?.section_by_name(name).and_then(|it| it.file_range());
    let (start, length) = found.with_context(|| format!("oneknob's own file has no {name}"))?;
    Ok(start as usize..(start + length) as usize)
}

/// `place` holds a string with its final zero.
fn overwrite(place: &mut [u8], text: &str) -> Result<()> {
    ensure!(text.len() < place.len(), "oneknob needs a library whose name is too short to replace");
    place.fill(0);
    place[..text.len()].copy_from_slice(text.as_bytes());
    Ok(())
}
