//! Writing a file that the user has named: whole, or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::signals::{self, Tidying};
use super::stoppable::Stoppable;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// A file that is about to be written. Until [`Replacement::write`] has succeeded, what was there stays.
pub enum Replacement {
    /// A draft, and the name that it takes.
    Draft(Draft, PathBuf),
    /// A pipe, a device or an open descriptor such as `/dev/stdout`, whose name cannot be taken.
    Stream(File),
}

/// Makes `bytes` the contents of `path`, in one step.
pub fn replace(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    Replacement::of(path)?.write(|out| Ok(out.write_all(bytes.as_ref())?))
}

impl Replacement {
    /// A link is written through, and stays. A file keeps its mode, and as far as may be its owner.
    pub fn of(path: &Path) -> io::Result<Replacement> {
        let old = fs::metadata(path).ok();
        let name = final_name(path)?.filter(|_| old.as_ref().is_none_or(|old| old.is_file()));
        let Some(name) = name else {
            return OpenOptions::new().append(true).open(path).map(Replacement::Stream);
        };
        if old.is_some() {
            // A rename would replace even a file that its owner has made read-only.
            OpenOptions::new().write(true).open(&name)?;
        }
        let draft = Draft::within(name.parent().unwrap_or(&name))?;
        if let Some(old) = old {
            let _ = fchown(draft.file(), Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(draft.file(), None, Some(old.gid())));
            draft.file().set_permissions(old.permissions())?;
        }
        Ok(Replacement::Draft(draft, name))
    }

    pub fn write(self, contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let file = match &self {
            Replacement::Draft(draft, _) => draft.file(),
            Replacement::Stream(file) => file,
        };
        let mut out = BufWriter::with_capacity(64 << 10, Stoppable(file));
        let written = contents(&mut out).and_then(|()| Ok(out.flush()?));
        drop(out);
        signals::check()?;
        written?;
        if let Replacement::Draft(draft, name) = self {
            draft.replace(&name)?;
        }
        Ok(())
    }
}

/// A hidden file with the mode of any new one. It goes when it is dropped, which signals leave time for.
pub struct Draft {
    file: NamedTempFile,
    _tidying: Tidying,
}

impl Draft {
    pub fn within(dir: &Path) -> io::Result<Draft> {
        let _tidying = signals::tidying()?;
        let mode = Permissions::from_mode(0o666);
        let made = tempfile::Builder::new().prefix(".oneknob-").permissions(mode).tempfile_in(dir);
        // The error would name the draft, which means nothing to the user.
        Ok(Draft { file: made.map_err(|error| error.kind())?, _tidying })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Gives it the name `path`, in place of any file there.
    pub fn replace(self, path: &Path) -> io::Result<()> {
        self.file().sync_all()?;
        self.file.persist(path).map(drop).map_err(|failed| failed.error)
    }

    /// Gives it the name `path`, which nothing may have.
    pub fn create(self, path: &Path) -> io::Result<()> {
        self.file().sync_all()?;
        self.file.persist_noclobber(path).map(drop).map_err(|failed| failed.error)
    }
}

/// Where a path ends up through all links, whether or not a file is there. Nothing if that is an open
/// descriptor.
fn final_name(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let dir = path.parent().unwrap_or(&path).canonicalize()?;
        if dir.starts_with("/proc") || dir == Path::new("/dev/fd") {
            return Ok(None);
        }
        match fs::read_link(&path) {
            Ok(target) => path = dir.join(target),
            Err(_) => return Ok(Some(path)),
        }
    }
    Err(io::Error::new(ErrorKind::InvalidInput, "it is a loop of links"))
}
