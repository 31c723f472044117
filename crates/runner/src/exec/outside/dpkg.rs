//! Which Debian packages own some files.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{Seek, Write};
use std::process::{Command, Stdio};

use super::packages::Package;

const LISTS: &str = "/var/lib/dpkg/info";

/// By path. Empty on a system without dpkg.
pub fn owners(paths: &[String]) -> HashMap<String, Package> {
    let listed = if paths.is_empty() { None } else { listed(paths) }.unwrap_or_default();
    if listed.is_empty() {
        return HashMap::new();
    }
    let names = BTreeSet::from_iter(listed.values());
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${Package} ${Version}\n", "--"]).args(names);
    let shown = printed(&mut query, Stdio::null()).unwrap_or_default();
    let versions: HashMap<_, _> = shown.lines().filter_map(|line| line.split_once(' ')).collect();
    let owner = |path: &String| {
        let name = spellings(path).find_map(|it| listed.get(it))?;
        Some((path.clone(), (name.clone(), versions.get(&**name).map(|it| it.to_string()))))
    };
    paths.iter().filter_map(owner).collect()
}

/// Where `/lib` is a link to `/usr/lib`, a package may list either.
fn spellings(path: &str) -> impl Iterator<Item = &str> {
    [path].into_iter().chain(path.strip_prefix("/usr"))
}

/// Searches dpkg's lists of files, which `dpkg-query --search` takes ten times as long to do.
fn listed(paths: &[String]) -> Option<HashMap<String, String>> {
    fs::metadata(LISTS).ok()?;
    let lines = paths.iter().filter(|path| !path.contains('\n')).flat_map(|it| spellings(it));
    let mut wanted = tempfile::tempfile().ok()?;
    wanted.write_all(Vec::from_iter(lines).join("\n").as_bytes()).ok()?;
    wanted.rewind().ok()?;
    let mut grep = Command::new("grep");
    grep.args(["-rFx", "--null", "--include=*.list", "--file=-"])
        .current_dir(LISTS)
        .env("LC_ALL", "C");
    let owned = |line: &str| {
        let (list, path) = line.split_once('\0')?;
        let name = list.strip_suffix(".list")?.split(':').next()?;
        Some((path.to_owned(), name.to_owned()))
    };
    Some(printed(&mut grep, wanted.into())?.lines().filter_map(owned).collect())
}

fn printed(command: &mut Command, stdin: Stdio) -> Option<String> {
    Some(String::from_utf8_lossy(&command.stdin(stdin).output().ok()?.stdout).into_owned())
}
