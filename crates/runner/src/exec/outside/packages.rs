//! The packages and toolchains that own files, as far as the files' own surroundings tell.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::places::module_of_bytecode;

/// A name, and perhaps a version.
pub type Package = (String, Option<String>);

/// The paths of cargo's, Go's, Nix's, Homebrew's and npm's packages, which name them.
const NAMING_PATHS: [&str; 8] = [
    r"/registry/(?:src|cache)/[^/]+/(?<name>[^/]+?)-(?<version>[0-9]+\.[0-9]+\.[^/]+?)(?:/|\.crate$)",
    r"/git/checkouts/(?<name>[^/]+)-[0-9a-f]{16}/(?<version>[0-9a-f]+)/",
    r"(?<name>rust)up/toolchains/(?<version>[^/]+)/",
    r"/pkg/mod/cache/download/(?<name>.+)/@v/(?<version>v[^/]+)\.(?:info|mod|zip|ziphash)$",
    r"/pkg/mod/(?<name>[^@]+)@(?<version>v[^/]+)/",
    r"^/nix/store/[0-9a-z]{32}-(?<name>[^/]+)/",
    r"/Cellar/(?<name>[^/]+)/(?<version>[^/]+)/",
    r".*/node_modules/(?<name>(?:@[^/]+/)?[^/.][^/]*)/",
];

#[derive(Default)]
pub struct Packages {
    /// For each of Python's directories of packages, the owner of every file that a `RECORD` lists.
    python: HashMap<PathBuf, HashMap<PathBuf, Package>>,
    /// For each directory, the version of the Go toolchain whose root it is.
    go_roots: HashMap<PathBuf, Option<String>>,
}

impl Packages {
    pub fn of(&mut self, path: &Path) -> Option<Package> {
        by_path(path.to_str()?).or_else(|| self.of_python(path)).or_else(|| self.of_go(path))
    }

    fn of_python(&mut self, path: &Path) -> Option<Package> {
        let is_site =
            |dir: &&Path| dir.ends_with("site-packages") || dir.ends_with("dist-packages");
        let site = path.ancestors().find(is_site)?;
        let owners = self.python.entry(site.to_owned()).or_insert_with(|| read_records(site));
        let inner = path.strip_prefix(site).ok()?;
        // Bytecode that was compiled after the installation is in no record.
        owners.get(inner).or_else(|| owners.get(&module_of_bytecode(inner)?)).cloned()
    }

    fn of_go(&mut self, path: &Path) -> Option<Package> {
        let version = |dir: &Path| {
            let text = fs::read_to_string(dir.join("VERSION")).ok()?;
            let version = text.lines().next()?.strip_prefix("go")?;
            dir.join("pkg/tool").exists().then(|| version.to_owned())
        };
        let mut above = path.ancestors().skip(1);
        let found = above.find_map(|dir| {
            self.go_roots.entry(dir.to_owned()).or_insert_with(|| version(dir)).clone()
        });
        found.map(|version| ("go".to_owned(), Some(version)))
    }
}

fn by_path(path: &str) -> Option<Package> {
    const SIGNS: [&str; 7] = [
        "/registry/",
        "/checkouts/",
        "/toolchains/",
        "/pkg/mod/",
        "/nix/",
        "/Cellar/",
        "/node_modules/",
    ];
    static PATTERNS: LazyLock<[Regex; 8]> =
        LazyLock::new(|| NAMING_PATHS.map(|it| Regex::new(it).expect("a fixed pattern")));
    // Most runs meet no such path, and need not compile the patterns.
    SIGNS.iter().find(|sign| path.contains(*sign))?;
    let found = PATTERNS.iter().find_map(|pattern| pattern.captures(path))?;
    Some((found["name"].to_owned(), found.name("version").map(|it| it.as_str().to_owned())))
}

fn read_records(site: &Path) -> HashMap<PathBuf, Package> {
    let mut owners = HashMap::new();
    for entry in fs::read_dir(site).into_iter().flatten().flatten() {
        let folder = entry.file_name().to_string_lossy().into_owned();
        let Some((name, version)) =
            folder.strip_suffix(".dist-info").and_then(|it| it.split_once('-'))
        else {
            continue;
        };
        let record = fs::read_to_string(entry.path().join("RECORD")).unwrap_or_default();
        // Each line is a path, a hash and a size.
        for path in record.lines().filter_map(|line| line.rsplitn(3, ',').nth(2)) {
            owners.insert(path.trim_matches('"').into(), (name.into(), Some(version.into())));
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_names_the_package_in_its_path() {
        for (path, package) in [
            ("/c/registry/src/index-1949/md-5-0.10.6/src/lib.rs", "md-5 0.10.6"),
            (
                "/c/registry/cache/index-1949/zstd-sys-2.0.1+zstd.1.5.crate",
                "zstd-sys 2.0.1+zstd.1.5",
            ),
            ("/h/.rustup/toolchains/1.90-x86_64/bin/rustc", "rust 1.90-x86_64"),
            ("/g/pkg/mod/example.org/a/b@v1.2.3/b.go", "example.org/a/b v1.2.3"),
            ("/g/pkg/mod/cache/download/example.org/a/@v/v1.2.3.mod", "example.org/a v1.2.3"),
            ("/p/node_modules/a/node_modules/@s/b/index.js", "@s/b "),
        ] {
            let (name, version) = by_path(path).unwrap();
            assert_eq!(format!("{name} {}", version.unwrap_or_default()), package);
        }
        assert_eq!(by_path("/data/registry/names.txt"), None);
    }
}
