//! The files that a run used beyond its cohort, summed up by package.

use std::collections::BTreeMap;

use oneknob_format::records::{Outside, OutsideFile};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use crate::words::{self, some_of};

/// "libc6 2.36-9".
pub fn package(file: &OutsideFile) -> Option<String> {
    let name = file.package.as_ref()?;
    Some(file.version.as_ref().map_or(name.clone(), |version| format!("{name} {version}")))
}

/// The packages of some files, and the files that have none.
pub struct Owners<'a> {
    /// Each with its files. The largest comes first, which is most often a compiler or an interpreter.
    pub packages: Vec<(String, Vec<&'a OutsideFile>)>,
    pub unowned: Vec<&'a OutsideFile>,
}

impl<'a> Owners<'a> {
    pub fn of(files: impl IntoIterator<Item = &'a OutsideFile>) -> Owners<'a> {
        let mut owned: BTreeMap<Option<String>, Vec<_>> = BTreeMap::new();
        files.into_iter().for_each(|file| owned.entry(package(file)).or_default().push(file));
        let mut unowned = owned.remove(&None).unwrap_or_default();
        unowned.sort_by_key(|file| !file.data);
        let mut packages =
            Vec::from_iter(owned.into_iter().filter_map(|(name, it)| Some((name?, it))));
        packages.sort_by_key(|(_, files)| std::cmp::Reverse(bytes(files.iter().copied())));
        Owners { packages, unowned }
    }

    /// A line for each file of no package, and then one for each package.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let owned = self.packages.iter().map(|(name, files)| match files[..] {
            [only] => format!("{name}: {}", only.path),
            _ => format!("{name}: {}", count(files.len(), "file")),
        });
        self.unowned.iter().map(|file| file.path.clone()).chain(owned)
    }
}

fn bytes<'a>(files: impl Iterator<Item = &'a OutsideFile>) -> u64 {
    files.fold(0, |sum, file| sum.saturating_add(file.bytes))
}

/// The facts of a cohort's provenance. Each list names at most `most` things.
pub fn facts(sealed: &Sealed, most: usize) -> Vec<String> {
    let outside = match sealed.outside() {
        Ok(Some(outside)) => outside,
        Ok(None) => return Vec::new(),
        Err(error) => return vec![error.to_string()],
    };
    let Owners { packages, unowned } = Owners::of(&outside.files);
    let (data, others): (Vec<_>, Vec<_>) = unowned.into_iter().partition(|file| file.data);
    let paths = |files: &[&OutsideFile]| some_of(files.iter().map(|file| &file.path), most);
    let (files, size) =
        (count(outside.files.len(), "file"), words::bytes(bytes(outside.files.iter())));
    let lines = [
        (true, format!("{files} of {size}, which outside.jsonl lists")),
        (!data.is_empty(), format!("data: {}", paths(&data))),
        (
            !packages.is_empty(),
            format!("packages: {}", some_of(packages.iter().map(|it| &it.0), most)),
        ),
        (!others.is_empty(), format!("in no known package: {}", paths(&others))),
        (!outside.gaps.is_empty(), format!("there may be more: {}", some_of(&outside.gaps, 2))),
    ];
    lines.into_iter().filter(|line| line.0).map(|line| line.1).collect()
}

/// What someone needs beside a cohort to rerun it, in a line.
pub fn needs(sealed: &Sealed, outside: Option<&Outside>) -> String {
    const MOST: usize = 3;
    let host = &sealed.provenance.host;
    let mut needs = vec![format!("{} on {}", host.os, host.arch)];
    let lasting = outside.iter().flat_map(|it| &it.files).filter(|it| it.data || !it.volatile);
    let Owners { packages, unowned } = Owners::of(lasting);
    if !packages.is_empty() {
        needs.push(format!("the packages {}", some_of(packages.iter().map(|it| &it.0), MOST)));
    }
    let paths = match outside.filter(|it| !it.files.is_empty()) {
        Some(_) => Vec::from_iter(unowned.iter().map(|file| &file.path)),
        None => Vec::from_iter(sealed.provenance.tools.iter().map(|tool| &tool.path)),
    };
    needs.extend((!paths.is_empty()).then(|| format!("the files {}", some_of(paths, MOST))));
    needs.join("; ")
}
