//! What one traced run used, as `reach.json` names it.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use oneknob_format::records::Traced;

use super::Trees;
use super::linked::Code;
use crate::exec::outside::places::module_of_bytecode;
use crate::exec::outside::resolve::Resolver;
use crate::sys::tracer::{Observer, Use};

/// What one run has done so far.
pub struct Log<'a> {
    pub system_calls: u64,
    /// Those that name a path, but for the loader's searches.
    pub calls_with_paths: u64,
    trees: &'a Trees,
    code: &'a BTreeMap<String, Code>,
    /// By real path, the programs and libraries of `code`, each with its breakpoints.
    linked: HashMap<PathBuf, (&'a str, Vec<u64>)>,
    traced: Traced,
    /// For each file of code: how much more often it was opened than loaded to be run.
    unexplained: BTreeMap<String, i64>,
}

impl<'a> Log<'a> {
    pub fn new(trees: &'a Trees, code: &'a BTreeMap<String, Code>) -> Log<'a> {
        let linked =
            code.iter().filter(|(_, code)| !code.starts.is_empty()).filter_map(|(path, code)| {
                Some((trees.real(path)?, (path.as_str(), code.starts.keys().copied().collect())))
            });
        Log {
            system_calls: 0,
            calls_with_paths: 0,
            trees,
            code,
            linked: linked.collect(),
            traced: Traced::default(),
            unexplained: BTreeMap::new(),
        }
    }

    /// Code that was also read as data counts whole.
    pub fn finish(mut self) -> Traced {
        let read = self.unexplained.into_iter().filter(|(_, opened)| *opened > 0);
        self.traced.read.extend(read.map(|(path, _)| path));
        self.traced
    }

    /// Where a path leads, even if nothing is there. Each link on the way counts as read.
    fn resolve(&mut self, path: &Path) -> Option<PathBuf> {
        let mut resolver = Resolver::default();
        let found = path.ancestors().find_map(|start| Some((start, resolver.real(start)?)));
        for (link, _) in &resolver.links {
            self.traced.read.extend(self.trees.name(link).ok().flatten());
        }
        self.traced
            .tested
            .extend(resolver.left_again.iter().filter_map(|dir| self.trees.name(dir).ok()?));
        let (start, real) = found?;
        let missing = path.strip_prefix(start).ok()?.iter().next();
        // If the last thing that is there becomes a link, the path may lead somewhere.
        self.traced.tested.extend(missing.and_then(|_| self.trees.name(&real).ok()?));
        // A link may lead nowhere, and then it is its target that is missing.
        match missing.map(|name| real.join(name)) {
            Some(missing) if missing.is_symlink() => {
                let (link, target) = resolver.links.iter().find(|(link, target)| {
                    !link.with_file_name("").join(target).is_symlink() && !link.exists()
                })?;
                self.resolve(&link.with_file_name("").join(target))
            }
            missing => Some(missing.unwrap_or(real)),
        }
    }

    fn run_as_code(&mut self, path: &str, was_opened: bool) {
        self.traced.entered.entry(path.to_owned()).or_default();
        *self.unexplained.entry(path.to_owned()).or_default() -= i64::from(was_opened);
    }
}

impl Observer for Log<'_> {
    fn note(&mut self, asked: &Path, how: Use) {
        self.calls_with_paths += u64::from(!asked.to_string_lossy().contains(".so"));
        // Bytecode holds its own path and time, and Python takes it only if it fits its source.
        let is_cached = asked.iter().any(|part| part == "__pycache__");
        let module =
            module_of_bytecode(asked).filter(|_| is_cached && how == Use::Opened && asked.exists());
        if is_cached
            && module.is_none()
            && (asked.extension().is_some_and(|it| it == "pyc") || asked.ends_with("__pycache__"))
        {
            return;
        }
        let Some(real) = self.resolve(module.as_deref().unwrap_or(asked)) else { return };
        let path = match self.trees.name(&real) {
            Ok(Some(path)) => path,
            Ok(None) => return,
            Err(why) => return self.doubt(&why),
        };
        let is_code = self
            .code
            .get(&path)
            .is_some_and(|code| code.starts.is_empty() || self.linked.contains_key(&real));
        match how {
            Use::Tested => _ = self.traced.tested.insert(path),
            Use::Listed => _ = self.traced.listed.insert(path),
            Use::Moved => self.doubt("it moves a file of its own tree"),
            Use::Opened if is_code => *self.unexplained.entry(path).or_default() += 1,
            Use::Started | Use::Loaded if self.linked.contains_key(&real) => {
                self.run_as_code(&path, how == Use::Loaded)
            }
            Use::Opened | Use::Started | Use::Loaded => _ = self.traced.read.insert(path),
        }
    }

    fn breakpoints(&self, file: &Path) -> &[u64] {
        self.linked.get(file).map_or(&[], |(_, offsets)| offsets)
    }

    fn entered(&mut self, file: &Path, offset: u64) {
        let path = self.linked[file].0;
        self.traced
            .entered
            .entry(path.to_owned())
            .or_default()
            .extend(&self.code[path].starts[&offset]);
    }

    fn called(&mut self) {
        self.system_calls += 1;
    }

    /// An interpreter tells of each function that it enters for the first time: `PATH\0FUNCTION`. With no
    /// function, it has just read that module in order to tell of it.
    fn message(&mut self, text: &str) {
        let mut note = || {
            let (file, function) = text.split_once('\0')?;
            let path = self.trees.name(&Path::new(file).canonicalize().ok()?).ok()??;
            let functions = &self.code.get(&path)?.file.functions;
            let place = functions.keys().position(|name| name == function);
            self.run_as_code(&path, function.is_empty());
            self.traced.entered.get_mut(&path)?.extend(place.map(|place| place as u32));
            (place.is_some() || function.is_empty()).then_some(())
        };
        if note().is_none() {
            self.doubt("its interpreter named a function that is not known");
        }
    }

    fn doubt(&mut self, why: &str) {
        self.traced.doubt.get_or_insert_with(|| why.to_owned());
    }
}
