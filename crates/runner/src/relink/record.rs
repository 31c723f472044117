//! The record of a link, and the directory that holds records with copies of their inputs.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use oneknob_format::cohort::Cohort;
use oneknob_format::privacy;
use oneknob_format::records::{Digest, hash_file};
use serde::{Deserialize, Serialize};

use super::binary::Linker;

/// In a replay's directory, holds all that did not lie in the directory of the link itself.
pub const OWN: &str = ".oneknob";

/// A link that can be made again in an empty directory, once its inputs are put there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub linker: Linker,
    /// This, `args` and the values of `env` are as [`HiddenDirs::hide`] leaves them.
    pub program: String,
    /// With no output and no RPATH.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// By path from the replay's directory.
    pub inputs: BTreeMap<String, Digest>,
    /// The objects that gcc's `-flto` compiled during the link. A replay takes them as they are.
    pub compiled: Vec<Digest>,
    /// The output's file name and size.
    pub name: String,
    pub bytes: u64,
    /// An RPATH may name the cohort. A replay takes the kept file's, and needs only this one's length.
    pub rpath_bytes: usize,
}

impl Link {
    pub fn files(&self) -> impl Iterator<Item = Digest> {
        self.inputs.values().chain(&self.compiled).copied()
    }
}

/// What a stand-in leaves, under the image of the link's output.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    Link(Box<Link>),
    /// Something that only the build runs, such as a build script.
    Tool,
    /// Why it could not be recorded.
    Trouble(String),
}

/// A link with the files of a step's result that it made.
#[derive(Debug, Serialize, Deserialize)]
pub struct Kept {
    pub paths: Vec<String>,
    pub link: Link,
}

/// Records and their inputs. Many stand-ins may write to one at once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Store(pub PathBuf);

impl Store {
    pub fn inputs(&self) -> PathBuf {
        self.0.join("inputs")
    }

    fn records(&self) -> PathBuf {
        self.0.join("records")
    }

    /// In a step's result, the list of [`Kept`] that stands in place of the records.
    pub fn index(&self) -> PathBuf {
        self.0.join("links.json")
    }

    pub fn input(&self, sha256: Digest) -> PathBuf {
        self.inputs().join(sha256.to_string())
    }

    pub fn add_file(&self, file: &Path) -> io::Result<Digest> {
        let sha256 = hash_file(file)?.sha256;
        if !self.input(sha256).exists() {
            put(&self.input(sha256), |draft| {
                io::copy(&mut fs::File::open(file)?, draft).map(drop)
            })?;
        }
        Ok(sha256)
    }

    pub fn add_text(&self, text: &str) -> io::Result<Digest> {
        let sha256 = Digest::of(text);
        put(&self.input(sha256), |draft| draft.write_all(text.as_bytes())).map(|()| sha256)
    }

    pub fn add_record(&self, image: Digest, seen: &Seen) -> io::Result<()> {
        let json = serde_json::to_vec(seen)?;
        put(&self.records().join(image.to_string()), |draft| draft.write_all(&json))
    }

    pub fn record(&self, image: Digest) -> Option<Seen> {
        serde_json::from_slice(&fs::read(self.records().join(image.to_string())).ok()?).ok()
    }
}

fn put(path: &Path, write: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    fs::create_dir_all(dir)?;
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    write(draft.as_file_mut())?;
    Ok(draft.persist(path).map(drop)?)
}

/// The directories that a record must not name, since it may be replayed in another cohort.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HiddenDirs {
    pub cohort: String,
    pub step: String,
}

/// No argument and no variable can hold a NUL.
const MARKS: [&str; 3] = ["\0step", "\0cohort", "\0home"];

impl HiddenDirs {
    pub fn of(cohort: &Cohort, step: &Path) -> HiddenDirs {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        HiddenDirs { cohort: text(cohort.root()), step: text(step) }
    }

    pub fn hold(&self, path: &Path) -> bool {
        path.starts_with(&self.cohort) || path.starts_with(&self.step)
    }

    pub fn hide(&self, text: &str) -> String {
        let text = text.replace(&self.step, MARKS[0]).replace(&self.cohort, MARKS[1]);
        // The home directory is not found where it follows a letter.
        match text.strip_prefix("-L") {
            Some(dir) => format!("-L{}", privacy::replace_home(dir, MARKS[2])),
            None => privacy::replace_home(&text, MARKS[2]),
        }
    }

    pub fn reveal(&self, text: &str) -> String {
        let text = text.replace(MARKS[0], &self.step).replace(MARKS[1], &self.cohort);
        text.replace(MARKS[2], &privacy::unmask("~"))
    }
}
