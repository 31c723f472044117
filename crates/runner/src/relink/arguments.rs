//! From a linker's command line to arguments that need nothing but the copies in a store.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use object::read::archive::ArchiveFile;
use oneknob_format::cohort::stays_inside;
use oneknob_format::records::Digest;

use super::binary::Binary;
use super::record::{HiddenDirs, OWN, Store};

/// Options that name what the link writes, and those that make its RPATH.
const DROPPED: [&str; 6] = ["o", "Map", "dependency-file", "out-implib", "rpath", "R"];

/// Options whose value is no input, even where a file has that name.
const NAMING: [&str; 14] = [
    "soname",
    "h",
    "dynamic-linker",
    "plugin",
    "e",
    "entry",
    "u",
    "undefined",
    "z",
    "m",
    "wrap",
    "init",
    "fini",
    "exclude-libs",
];

/// Replaces each `@FILE` by the words in that file.
pub fn expand(args: Vec<String>) -> Vec<String> {
    let words = |arg: &str| shlex::split(&fs::read_to_string(arg.strip_prefix('@')?).ok()?);
    args.into_iter().flat_map(|arg| words(&arg).unwrap_or_else(|| vec![arg])).collect()
}

/// The file that a link with these arguments writes.
pub fn output(args: &[String]) -> &Path {
    let named = args.windows(2).rfind(|pair| pair[0] == "-o");
    Path::new(named.map_or("a.out", |pair| &pair[1]))
}

/// An option's name, and its value if that follows a `=`.
fn option(arg: &str) -> Option<(&str, Option<&str>)> {
    let name = arg.strip_prefix("--").or_else(|| arg.strip_prefix('-'))?;
    Some(name.split_once('=').map_or((name, None), |(name, value)| (name, Some(value))))
}

/// The arguments and the inputs of a record, as they are gathered.
pub struct Gathered<'a> {
    store: &'a Store,
    places: &'a HiddenDirs,
    pub args: Vec<String>,
    pub inputs: BTreeMap<String, Digest>,
}

impl<'a> Gathered<'a> {
    pub fn new(store: &'a Store, places: &'a HiddenDirs) -> Gathered<'a> {
        Gathered { store, places, args: Vec::new(), inputs: BTreeMap::new() }
    }

    fn push(&mut self, arg: &str) {
        self.args.push(self.places.hide(arg));
    }

    /// Takes the arguments of GNU ld or lld.
    pub fn of_ld(mut self, args: &[String]) -> Result<Self> {
        let mut words: Vec<String> = Vec::new();
        for arg in args {
            match words.last_mut() {
                Some(last) if ["-L", "-l", "-T"].contains(&last.as_str()) => last.push_str(arg),
                _ => words.push(arg.clone()),
            }
        }
        let libraries = words.iter().filter_map(|word| word.strip_prefix("-l"));
        let libraries: Vec<String> = libraries.flat_map(file_names).collect();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            match option(word) {
                Some((name, value)) if DROPPED.contains(&name) => {
                    value.is_none().then(|| words.next());
                }
                Some((name, None)) if NAMING.contains(&name) => {
                    [word].into_iter().chain(words.next()).for_each(|word| self.push(word));
                }
                Some((name, Some(_))) if NAMING.contains(&name) => self.push(word),
                // Only the symbols tell where the functions went, and they are never loaded.
                Some(("s" | "strip-all", None)) => self.push("-S"),
                Some(("M" | "print-map", None)) => {}
                Some(("symbol-ordering-file" | "section-ordering-file", _)) => {
                    bail!("it orders its functions itself, with {word}")
                }
                Some(("plugin-opt", Some(value))) if value.starts_with("-fresolution=") => {
                    self.push(&format!("-plugin-opt=-fresolution={OWN}/resolution"));
                }
                Some(("plugin-opt", _)) => self.push(word),
                Some(_) if word.starts_with("-L") => self.directory(&word[2..], &libraries)?,
                Some((_, Some(value))) => self.word(&word[..word.len() - value.len()], value)?,
                Some(_) if word.starts_with("-T") => self.word("-T", &word[2..])?,
                Some(_) => self.push(word),
                None => self.word("", word)?,
            }
        }
        Ok(self)
    }

    /// Takes the arguments of Go's `link`, whose last is the main package.
    pub fn of_go(mut self, args: &[String]) -> Result<Self> {
        let (main, flags) = args.split_last().context("it has no arguments")?;
        let mut flags = flags.iter();
        while let Some(flag) = flags.next() {
            match flag.as_str() {
                "-o" => drop(flags.next()),
                "-s" | "-s=true" => self.push("-w"),
                "-importcfg" => {
                    let list =
                        self.packages(flags.next().context("it has no list of packages")?)?;
                    self.inputs.insert(format!("{OWN}/importcfg"), self.store.add_text(&list)?);
                    self.push(&format!("-importcfg={OWN}/importcfg"));
                }
                _ => self.push(flag),
            }
        }
        let place = format!("{OWN}/main.a");
        self.copy(main.as_ref(), place.as_ref())?;
        self.push(&place);
        Ok(self)
    }

    fn packages(&mut self, list: &str) -> Result<String> {
        let mut rewritten = String::new();
        for line in fs::read_to_string(list)?.lines() {
            match line.split_once('=').filter(|_| line.starts_with("packagefile ")) {
                Some((package, file)) => {
                    let place = format!("{OWN}/{}.a", self.inputs.len());
                    self.copy(file.as_ref(), place.as_ref())?;
                    rewritten.extend([package, "=", &place, "\n"]);
                }
                None => rewritten.extend([line, "\n"]),
            }
        }
        Ok(rewritten)
    }

    /// An argument that ends in `text`, which may be the path of an input.
    fn word(&mut self, before: &str, text: &str) -> Result<()> {
        let path = Path::new(text);
        let mut place = PathBuf::from(text);
        if path.is_file() && stays_inside(path) {
            self.copy(path, path)?;
        } else if path.is_file() && !self.lasts(path) && !is_loaded_by_path(path)? {
            // Drivers give their temporary files random names, and equal links should look equal.
            let is_temporary = path.parent() == Some(&std::env::temp_dir());
            let name = path.file_name().filter(|_| !is_temporary).unwrap_or("input.o".as_ref());
            place = self.fresh_directory().join(name);
            self.copy(path, &place)?;
        } else if path.is_file() && path.is_relative() {
            place = std::path::absolute(path)?;
        }
        self.push(&format!("{before}{}", place.display()));
        Ok(())
    }

    /// A directory in which the linker looks for libraries with these file names.
    fn directory(&mut self, dir: &str, libraries: &[String]) -> Result<()> {
        let absolute = std::path::absolute(dir)?;
        let found = libraries.iter().filter(|name| absolute.join(name).is_file());
        let found: Vec<&String> = found.collect();
        if found.iter().any(|name| !self.lasts(&absolute.join(name))) {
            let place = self.fresh_directory();
            found.iter().try_for_each(|name| self.copy(&absolute.join(name), &place.join(name)))?;
            self.push(&format!("-L{}", place.display()));
        } else if dir.starts_with('=') {
            self.push(&format!("-L{dir}"));
        } else if !found.is_empty() || self.lasts(&absolute) {
            self.push(&format!("-L{}", absolute.display()));
        }
        Ok(())
    }

    fn fresh_directory(&self) -> PathBuf {
        Path::new(OWN).join(self.args.len().to_string())
    }

    /// Whether a file is installed, and so needs no copy. If it changes all the same, the replay no
    /// longer gives the kept file, and that is noticed.
    fn lasts(&self, path: &Path) -> bool {
        const SYSTEM: [&str; 4] = ["/usr/lib", "/usr/local/lib", "/lib", "/nix/store/"];
        const TOOLCHAINS: [&str; 4] = ["/lib/rustlib/", "/lib/gcc/", "/lib/clang/", "/sysroot/"];
        let Ok(real) = path.canonicalize() else { return false };
        let (text, name) = (real.to_string_lossy(), real.file_name().unwrap_or_default());
        let is_installed = SYSTEM.iter().any(|start| text.starts_with(start))
            || TOOLCHAINS.iter().any(|part| text.contains(part))
            || name.to_string_lossy().split('.').skip(1).any(|ending| ending == "so");
        is_installed && !self.places.hold(&real)
    }

    fn copy(&mut self, file: &Path, place: &Path) -> Result<()> {
        let sha256 = self.store.add_file(file);
        let sha256 = sha256.with_context(|| format!("cannot copy {}", file.display()))?;
        let tidy: PathBuf = place.components().filter(|it| *it != Component::CurDir).collect();
        self.inputs.insert(tidy.to_string_lossy().into_owned(), sha256);
        for member in thin_members(file)? {
            if !stays_inside(&member) {
                bail!("the thin archive {} has a member outside its directory", file.display());
            }
            self.copy(&file.with_file_name(&member), &place.with_file_name(&member))?;
        }
        Ok(())
    }
}

/// The files that `-lNAME` may stand for.
fn file_names(name: &str) -> Vec<String> {
    match name.strip_prefix(':') {
        Some(exact) => vec![exact.to_owned()],
        None => vec![format!("lib{name}.so"), format!("lib{name}.a")],
    }
}

/// A shared library with no name of its own is loaded by the very path that the linker was given.
fn is_loaded_by_path(path: &Path) -> Result<bool> {
    Ok(Binary::open(path)?.is_some_and(|library| !library.has_soname()))
}

/// A thin archive, as Meson makes them, only names its members.
fn thin_members(file: &Path) -> Result<Vec<String>> {
    let data = &object::ReadCache::new(fs::File::open(file)?);
    let Some(archive) = ArchiveFile::parse(data).ok().filter(ArchiveFile::is_thin) else {
        return Ok(Vec::new());
    };
    archive.members().map(|member| Ok(String::from_utf8(member?.name().to_vec())?)).collect()
}
