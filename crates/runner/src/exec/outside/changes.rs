//! What has become of the files that an earlier run used outside its cohort.

use std::fs;
use std::path::{Path, PathBuf};

use oneknob_format::parallel;
use oneknob_format::privacy::unmask;
use oneknob_format::records::{Outside, OutsideFile, hash_file};

/// A file that is not what it was, or a link that leads elsewhere.
pub struct Change {
    pub file: OutsideFile,
    pub is_missing: bool,
}

pub fn changes(outside: &Outside) -> Vec<Change> {
    let lasting = Vec::from_iter(outside.files.iter().filter(|file| !file.volatile));
    let of_files = parallel::map(&lasting, |file| {
        let path = PathBuf::from(unmask(&file.path));
        // A stranger's record may name a device or a pipe, which must not be opened.
        let found = path.metadata().ok().filter(|found| found.is_file());
        let has_hash = |sha256| hash_file(&path).is_ok_and(|blob| blob.sha256 == sha256);
        let is_same = found.as_ref().is_some_and(|found| found.len() == file.bytes)
            && file.sha256.is_none_or(has_hash);
        (!is_same).then(|| Change { file: (*file).clone(), is_missing: found.is_none() })
    });
    let of_links = outside.links.iter().filter_map(|(link, target)| {
        let now = fs::read_link(unmask(link)).ok()?;
        let file = OutsideFile { path: link.clone(), ..OutsideFile::default() };
        (now != Path::new(&unmask(target))).then_some(Change { file, is_missing: false })
    });
    of_files.into_iter().flatten().chain(of_links).collect()
}
