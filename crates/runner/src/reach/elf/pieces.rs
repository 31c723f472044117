//! What goes into a hash. A piece is a section of an object, whose relocations say what it refers to.

use std::collections::BTreeSet;

use anyhow::Result;
use object::{
    Object, ObjectSection, ObjectSymbol, Relocation, RelocationKind, RelocationTarget,
    SectionFlags, SectionIndex, SectionKind, SymbolIndex, SymbolKind, elf,
};

use super::objects::Objects;
use crate::reach::hashes::Piece;
use crate::reach::linked::steady;

/// Parts of the names that compilers give to constants, and number anew after any edit.
const ANONYMOUS: [&str; 7] = [".L", "anon.", "alloc_", "vtable.", ".str", "switch.table", "CSWTCH"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Id<'a> {
    Section(usize, SectionIndex),
    /// Every function with this name in the program.
    Function(&'a str),
    /// Those of them that are not private to an object, of which the linker took one.
    GlobalFunction(&'a str),
    /// Every definition of a symbol that all objects can see.
    Global(&'a str),
    /// One of those.
    Definition(usize, SymbolIndex),
    /// All sections with this name, between the linker's `__start_` and `__stop_`.
    Sections(&'a str),
}

fn has_flag(section: &object::Section, flag: elf::SectionFlags) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(flag))
}

impl<'a> Objects<'a> {
    pub fn piece(&self, id: &Id<'a>) -> Result<Piece<Id<'a>>> {
        let definition = |(input, symbol): &(usize, SymbolIndex)| Id::Definition(*input, *symbol);
        Ok(match *id {
            Id::Section(input, section) => self.section(input, section)?,
            Id::Function(name) => {
                let taken = self.taken(name);
                let private = taken.iter().filter(|it| self.is_private(**it)).map(definition);
                let mut piece = Piece::any_of(private.chain([Id::GlobalFunction(name)]));
                let sizes = self.linked.functions[name].iter().map(|it| it.bytes.len());
                piece.add(format!("{:?}", BTreeSet::from_iter(sizes)));
                piece
            }
            Id::GlobalFunction(name) => {
                let taken = self.taken(name);
                Piece::one_of(
                    taken.iter().filter(|it| !self.is_private(**it)).map(definition),
                    self.grounds,
                )
            }
            Id::Global(name) => {
                Piece::one_of(self.globals[name].iter().map(definition), self.grounds)
            }
            Id::Definition(input, symbol) => {
                let mut piece = Piece::new();
                // Static functions of one name are not copies of each other.
                piece.add(self.source_of((input, symbol)));
                self.place(&mut piece, input, symbol, 0)?;
                piece
            }
            Id::Sections(name) => {
                let mut piece = Piece::new();
                self.sections(|it| it == name)
                    .into_iter()
                    .for_each(|section| piece.refer_to(section));
                // Which of them the linker took from archives, and in what order, is not known.
                piece.add(self.grounds.0);
                let size = self.linked.program.section_by_name(name).map_or(0, |it| it.size());
                piece.add(size.to_le_bytes());
                piece
            }
        })
    }

    /// The sections of all objects that have such a name, in the order of the link.
    pub fn sections(&self, is_such: impl Fn(&str) -> bool) -> Vec<Id<'a>> {
        let all = self.inputs.iter().enumerate().flat_map(|(number, input)| {
            let named = input.file.sections().filter(|it| it.name().is_ok_and(&is_such));
            named.map(move |section| Id::Section(number, section.index()))
        });
        all.collect()
    }

    fn section(&self, number: usize, index: SectionIndex) -> Result<Piece<Id<'a>>> {
        let (input, mut piece) = (&self.inputs[number], Piece::new());
        let section = input.file.section_by_index(index)?;
        let (name, is_code) = (section.name()?, section.kind() == SectionKind::Text);
        let is_variable = has_flag(&section, elf::SHF_WRITE) && !name.starts_with(".data.rel.ro");
        let is_anonymous = !is_variable && ANONYMOUS.iter().any(|part| name.contains(part));
        // Two variables with one value are still two.
        if !is_code && !is_anonymous {
            piece.add(steady(name).as_bytes());
            // The linker takes one group of each name, from whichever object.
            piece.add(if has_flag(&section, elf::SHF_GROUP) { "" } else { input.source });
        }
        let mut bytes = section.data()?;
        if is_anonymous && self.is_rust_location(number, &section).unwrap_or(false) {
            bytes = &bytes[..16];
        }
        piece.add(self.linked.surroundings.masked(bytes));
        piece.add(format!(
            "{} {}",
            if bytes.is_empty() { section.size() } else { 0 },
            section.align()
        ));
        for (offset, relocation) in section.relocations() {
            piece.add(offset.to_le_bytes());
            self.refer(&mut piece, number, &relocation, is_code)?;
        }
        for frame in input.frames.get(&index).into_iter().flatten() {
            piece.add(frame.rules);
            frame.handlers.iter().try_for_each(|it| self.refer(&mut piece, number, it, false))?;
        }
        Ok(piece)
    }

    /// Whether a section is where Rust says that a panic happened: a file's name, then a line and a column.
    fn is_rust_location(&self, mut number: usize, section: &object::Section) -> Option<bool> {
        let (bytes, mut relocations) =
            (section.data().ok().filter(|it| it.len() == 24)?, section.relocations());
        let (Some((0, relocation)), None) = (relocations.next(), relocations.next()) else {
            return None;
        };
        let RelocationTarget::Symbol(mut index) = relocation.target() else { return None };
        let named = self.inputs[number].file.symbol_by_index(index).ok()?;
        if named.is_undefined() {
            (number, index) = *self.globals.get(named.name().ok()?)?.first()?;
        }
        let file = &self.inputs[number].file;
        let symbol = file.symbol_by_index(index).ok()?;
        let start = symbol.address().checked_add_signed(relocation.addend())? as usize;
        let length = u64::from_le_bytes(*bytes[8..].first_chunk()?) as usize;
        let texts = file.section_by_index(symbol.section_index()?).ok()?;
        // Unlike any `&str` of the program's, the name is followed by a zero.
        let name = texts.data().ok()?.get(start..)?.get(..=length)?;
        // Lines and columns count from 1, so a 64-bit number hardly passes for them.
        let is_place = bytes[16..].chunks(4).all(|number| number != [0; 4]);
        Some(is_place && has_flag(&texts, elf::SHF_STRINGS) && name.ends_with(b".rs\0"))
    }

    fn refer(
        &self,
        piece: &mut Piece<Id<'a>>,
        number: usize,
        relocation: &Relocation,
        from_code: bool,
    ) -> Result<()> {
        piece.add(format!("{:?}", relocation.flags()));
        let (input, addend) = (&self.inputs[number], relocation.addend());
        let RelocationTarget::Symbol(index) = relocation.target() else {
            piece.add(addend.to_le_bytes());
            return Ok(());
        };
        let symbol = input.file.symbol_by_index(index)?;
        // An instruction's operand counts from its own end.
        let is_relative = from_code && relocation.kind() != RelocationKind::Absolute;
        let inside = if is_relative { addend + 4 } else { addend };
        let name = match symbol.section_index().filter(|_| symbol.is_local()) {
            Some(section) => {
                input.starts.get(&(section, symbol.address().wrapping_add_signed(inside))).copied()
            }
            None => Some(symbol.name()?).filter(|_| inside == 0),
        };
        // Only where a breakpoint tells that a function was entered may its name stand for it.
        let name = name.map(steady).filter(|it| self.linked.functions.contains_key(&**it));
        // A program may compare the addresses of functions that it never calls.
        let copies = name.iter().flat_map(|name| &self.linked.functions[&**name]);
        let first_names = BTreeSet::from_iter(copies.map(|it| self.first_names[&it.address]));
        first_names.into_iter().for_each(|first| piece.add(first));
        // Namesakes may be unlike, so a caller takes in the one that it calls.
        let source = self.source_of((number, index));
        if let Some(name) = name.filter(|it| self.is_compiled(it) && !self.has_namesake(it, source))
        {
            piece.add(name.as_bytes());
            piece.add(source);
            return Ok(());
        }
        if symbol.is_local() {
            return self.place(piece, number, index, addend);
        }
        let name = symbol.name()?;
        piece.add(addend.to_le_bytes());
        // A weak reference takes nothing from an archive, and so may lead nowhere.
        piece.add([u8::from(symbol.is_weak() && !self.defined.contains(name))]);
        match name.strip_prefix("__start_").or(name.strip_prefix("__stop_")) {
            _ if self.globals.contains_key(name) => piece.refer_to(Id::Global(name)),
            Some(sections) => piece.refer_to(Id::Sections(sections)),
            None => {}
        }
        if !ANONYMOUS.iter().any(|part| name.contains(part)) || !self.globals.contains_key(name) {
            piece.add(steady(name).as_bytes());
        }
        Ok(())
    }

    /// Adds what lies at a symbol, and `addend` past it.
    fn place(
        &self,
        piece: &mut Piece<Id<'a>>,
        number: usize,
        symbol: SymbolIndex,
        addend: i64,
    ) -> Result<()> {
        let file = &self.inputs[number].file;
        let symbol = file.symbol_by_index(symbol)?;
        let Some(index) = symbol.section_index() else {
            piece.add(format!("{} {} {addend}", symbol.address(), symbol.size()));
            return Ok(());
        };
        let section = file.section_by_index(index)?;
        let (start, addend) = match symbol.kind() {
            SymbolKind::Section => (addend, 0),
            _ => (symbol.address() as i64, addend),
        };
        match constant_at(file, &section, start) {
            Some(constant) => {
                piece.add(self.linked.surroundings.masked(constant));
                piece.add(addend.to_le_bytes());
            }
            None => {
                piece.refer_to(Id::Section(number, index));
                piece.add((start + addend).to_le_bytes());
            }
        }
        Ok(())
    }
}

/// One string or number of a section in which the linker merges those that are equal.
fn constant_at<'a>(
    file: &object::File<'a>,
    section: &object::Section<'a, '_>,
    start: i64,
) -> Option<&'a [u8]> {
    use object::read::elf::SectionHeader;
    let object::File::Elf64(file) = file else { return None };
    let header = file.elf_section_table().section(section.index()).ok()?;
    let size = Some(header.sh_entsize(file.endian()) as usize).filter(|size| *size > 0)?;
    let rest = section.data().ok()?.get(usize::try_from(start).ok()?..)?;
    let length = match has_flag(section, elf::SHF_STRINGS) {
        true => size * rest.chunks(size).position(|unit| unit.iter().all(|byte| *byte == 0))?,
        false => size,
    };
    rest.get(..length).filter(|_| has_flag(section, elf::SHF_MERGE))
}
