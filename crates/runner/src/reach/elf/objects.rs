//! The objects of one link, and which of their symbols define what.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use object::{Object, ObjectSection, ObjectSymbol, SectionIndex, SymbolIndex, SymbolKind};
use oneknob_format::records::Digest;

use super::frames::{Frame, frames};
use super::linker;
use crate::reach::linked::{Linked, steady};

pub struct Input<'a> {
    pub file: object::File<'a>,
    /// The source file, unless it is Rust's, whose names tell its functions apart by themselves.
    pub source: &'a str,
    /// The name of a function that starts at each place.
    pub starts: HashMap<(SectionIndex, u64), &'a str>,
    pub frames: HashMap<SectionIndex, Vec<Frame<'a>>>,
}

pub struct Objects<'a> {
    pub linked: &'a Linked<'a>,
    pub inputs: Vec<Input<'a>>,
    pub globals: HashMap<&'a str, Vec<(usize, SymbolIndex)>>,
    /// By steady name, local ones included.
    pub functions: HashMap<String, Vec<(usize, SymbolIndex)>>,
    /// What [`linker::grounds`] gives.
    pub grounds: Digest,
    pub first_names: HashMap<u64, &'a str>,
    /// The names that the program itself defines.
    pub defined: HashSet<&'a str>,
}

pub fn is_rusts(symbol: &str) -> bool {
    let ends_in_hash = symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.len() >= 17);
    symbol.starts_with("_R") || symbol.starts_with("_ZN") && ends_in_hash
}

impl<'a> Objects<'a> {
    pub fn new(linked: &'a Linked<'a>) -> Objects<'a> {
        let defined = linked.program.symbols().filter(|it| !it.is_undefined());
        Objects {
            linked,
            inputs: Vec::new(),
            globals: HashMap::new(),
            functions: HashMap::new(),
            grounds: Digest::of(""),
            first_names: linker::first_names(linked),
            defined: defined.filter_map(|it| it.name().ok()).collect(),
        }
    }

    pub fn add(&mut self, file: object::File<'a>) -> Result<()> {
        let (number, mut starts, mut source) = (self.inputs.len(), HashMap::new(), "");
        for symbol in
            file.symbols().filter(|it| !it.is_undefined() || it.kind() == SymbolKind::File)
        {
            let (name, place) = (symbol.name()?, (number, symbol.index()));
            match (symbol.kind(), symbol.section_index()) {
                (SymbolKind::File, _) => source = name.rsplit('/').next().unwrap_or(name),
                (SymbolKind::Text, Some(section)) => {
                    starts.entry((section, symbol.address())).or_insert(name);
                    self.functions.entry(steady(name).into_owned()).or_default().push(place);
                }
                _ => {}
            }
            if symbol.is_global() {
                self.globals.entry(name).or_default().push(place);
            }
        }
        let source = if starts.values().any(|name| is_rusts(name)) || source.contains("-cgu.") {
            ""
        } else {
            source
        };
        let frames = frames(&file)?;
        self.inputs.push(Input { file, source, starts, frames });
        Ok(())
    }

    /// Whether a definition is its object's own, so that the linker takes it beside its namesakes.
    /// Where LLVM lets other objects use a local symbol, it adds the hash of the module to its name.
    pub fn is_private(&self, (input, symbol): (usize, SymbolIndex)) -> bool {
        let is_promoted = |it: &object::Symbol| it.name().is_ok_and(|it| it.contains(".llvm."));
        self.inputs[input]
            .file
            .symbol_by_index(symbol)
            .is_ok_and(|it| it.is_local() || is_promoted(&it))
    }

    /// The source file that tells a local symbol from its namesakes, or else nothing.
    pub fn source_of(&self, (input, symbol): (usize, SymbolIndex)) -> &'a str {
        let input = &self.inputs[input];
        let is_local = input.file.symbol_by_index(symbol).is_ok_and(|it| it.is_local());
        if is_local { input.source } else { "" }
    }

    /// Whether a compiler made each definition, as its section tells. What assembly calls a function may be a table.
    pub fn is_compiled(&self, function: &str) -> bool {
        let section_of = |(input, symbol): &(usize, SymbolIndex)| {
            let file = &self.inputs[*input].file;
            file.section_by_index(file.symbol_by_index(*symbol).ok()?.section_index()?)
                .ok()?
                .name()
                .ok()
        };
        let mut all = self.functions.get(function).into_iter().flatten();
        all.all(|it| section_of(it).is_some_and(|name| name.starts_with(".text.")))
    }

    /// The definitions of a function that the linker may have taken. Where many objects have their
    /// own version of an inline function, those are the ones whose bytes it wrote.
    pub fn taken(&self, name: &str) -> Vec<(usize, SymbolIndex)> {
        let all = self.functions.get(name).map_or(&[][..], Vec::as_slice);
        let is_match =
            |it: &(usize, SymbolIndex), written| self.is_written_as(*it, written) == Some(true);
        let copies = &self.linked.functions[name];
        if all.len() == 1
            || !copies.iter().all(|copy| all.iter().any(|it| is_match(it, copy.bytes)))
        {
            return all.to_vec();
        }
        all.iter()
            .filter(|it| copies.iter().any(|copy| is_match(it, copy.bytes)))
            .copied()
            .collect()
    }

    fn is_written_as(
        &self,
        (number, symbol): (usize, SymbolIndex),
        written: &[u8],
    ) -> Option<bool> {
        let file = &self.inputs[number].file;
        let symbol =
            file.symbol_by_index(symbol).ok().filter(|it| it.size() == written.len() as u64)?;
        let (section, start) =
            (file.section_by_index(symbol.section_index()?).ok()?, symbol.address() as usize);
        let mut bytes = section.data().ok()?.get(start..)?.get(..written.len())?.to_vec();
        // The linker fills in addresses, and may rewrite the instructions that hold them.
        for (at, _) in section.relocations() {
            let Some(at) = (at as usize).checked_sub(start).filter(|at| *at < written.len()) else {
                continue;
            };
            let near = at.saturating_sub(3)..(at + 5).min(written.len());
            bytes[near.clone()].copy_from_slice(&written[near]);
        }
        Some(bytes == written)
    }

    /// Whether a name and what [`Self::source_of`] gives fit several functions. They do where two source
    /// files have one name, and where Rust compiles a function anew in each unit that uses it.
    pub fn has_namesake(&self, function: &str, source: &str) -> bool {
        let all = self.functions.get(function).into_iter().flatten();
        let fitting = all.filter(|it| self.source_of(**it) == source);
        let private = fitting.clone().filter(|it| self.is_private(**it)).count();
        // The linker keeps one of those that are shared.
        private + usize::from(fitting.count() > private) > 1
    }
}
