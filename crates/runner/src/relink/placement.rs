//! Where a seed puts each function, and how a linker is told so.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use anyhow::Result;
use object::write::{Symbol, SymbolSection};
use object::{BinaryFormat, SectionFlags, SectionKind, elf};
use oneknob_format::records::Digest;

use super::binary::Target;

const PAGE: u64 = 4096;
const LINE: u64 = 64;
/// What compilers align functions to.
const GRAIN: u64 = 16;

/// What a linker's map says of the code.
#[derive(Debug, Default, PartialEq)]
pub struct Code {
    /// What can be moved, in the order in which it was linked.
    pub pieces: Vec<Piece>,
    /// The bytes from the build's own objects, and those of them that share one section.
    pub own_bytes: u64,
    pub lumped_bytes: u64,
}

#[derive(Debug, PartialEq)]
pub struct Piece {
    /// What the linker knows it by: a section for GNU ld, and a symbol in it for lld.
    pub handle: String,
    /// The same in both arms, unless the function was renamed.
    pub name: String,
    /// The compiler expects that it seldom runs.
    pub is_cold: bool,
}

impl Piece {
    fn new(handle: &str, section: &str) -> Piece {
        let is_cold = section.starts_with(".text.unlikely");
        Piece { handle: handle.to_owned(), name: lasting_name(section), is_cold }
    }
}

impl Code {
    /// After the list of what was discarded, each section has ` NAME ADDRESS SIZE FILE`, with a line
    /// break after a long name.
    pub fn of_gnu_map(map: &str) -> Code {
        let linked = map.split_once("\nLinker script and memory map").map_or("", |(_, rest)| rest);
        let (mut code, mut seen) = (Code::default(), HashSet::new());
        for (start, _) in linked.match_indices("\n .text") {
            let mut words = linked[start..].split_ascii_whitespace();
            let [Some(section), _, Some(size), Some(file)] = [(); 4].map(|()| words.next()) else {
                continue;
            };
            // A script could take anything else for a pattern, or for its own syntax.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.$".contains(c);
            if code.count(section, size, file)
                && section.chars().all(is_plain)
                && seen.insert(section)
            {
                code.pieces.push(Piece::new(section, section));
            }
        }
        code
    }

    /// Each line has `ADDRESS ADDRESS SIZE ALIGNMENT`, and then `FILE:(SECTION)` or a symbol in the
    /// last section.
    pub fn of_lld_map(map: &str) -> Code {
        let (mut code, mut seen) = (Code::default(), HashSet::new());
        let mut unnamed: Option<&str> = None;
        for line in map.lines() {
            let mut words = line.split_ascii_whitespace();
            let (Some(size), Some(first)) = (words.nth(2), words.nth(1)) else { continue };
            if let Some((_, section)) = line.strip_suffix(')').and_then(|it| it.rsplit_once(":(")) {
                let is_code = section.starts_with(".text");
                unnamed = (is_code && code.count(section, size, first)).then_some(section);
            } else if let Some(section) = unnamed.take_if(|_| size != "0")
                && seen.insert(first)
            {
                code.pieces.push(Piece::new(first, section));
            }
        }
        code
    }

    /// Counts a section, and says whether it gets a place of its own.
    fn count(&mut self, section: &str, size: &str, file: &str) -> bool {
        let size = u64::from_str_radix(size.trim_start_matches("0x"), 16).unwrap_or(0);
        let is_lump = section == ".text";
        if !file.starts_with('/') {
            self.own_bytes += size;
            self.lumped_bytes += if is_lump { size } else { 0 };
        }
        size > 0 && !is_lump
    }
}

/// A function's name without Rust's hashes, and without suffixes such as `.isra.0` and `.llvm.N`.
fn lasting_name(section: &str) -> String {
    let prefixes = [".text.startup.", ".text.hot.", ".text.unlikely.", ".text.exit.", ".text."];
    let name = prefixes.iter().find_map(|prefix| section.strip_prefix(prefix)).unwrap_or(section);
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => format!("{rust:#}"),
        Err(_) => name.split('.').next().unwrap_or(name).to_owned(),
    }
}

/// From the start of a page: a lead, each piece at its offset from the start of a cache line, and
/// a tail that shifts whatever follows.
#[derive(Debug, PartialEq)]
pub struct Placement<'a> {
    lead: u64,
    pieces: Vec<(u64, &'a str)>,
    tail: u64,
}

impl<'a> Placement<'a> {
    /// A piece's rank and offset depend on its name alone, so that an edit moves no other piece
    /// past another, or within its cache line. Cold code stays together, after the rest.
    pub fn new(code: &'a Code, seed: u64) -> Placement<'a> {
        let draw = |name: &str, nth: usize| {
            let hash = Digest::of(format!("{seed}\0{name}\0{nth}")).0;
            hash[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
        };
        // The instances of a generic function differ only in their hashes.
        let mut namesakes: HashMap<(bool, &str), usize> = HashMap::new();
        let rank = |piece: &'a Piece| {
            let nth =
                namesakes.entry((piece.is_cold, &piece.name)).and_modify(|n| *n += 1).or_insert(1);
            (piece.is_cold, draw(&piece.name, *nth), piece.handle.as_str())
        };
        let mut ranked: Vec<(bool, u64, &str)> = code.pieces.iter().map(rank).collect();
        ranked.sort();
        let offset = |(_, rank, handle)| (rank % (LINE / GRAIN) * GRAIN, handle);
        Placement {
            lead: (1 + draw("lead", 0) % (PAGE / LINE)) * LINE,
            pieces: ranked.into_iter().map(offset).collect(),
            tail: draw("tail", 0) % (PAGE / GRAIN) * GRAIN,
        }
    }

    /// For GNU ld, to add to its own script.
    pub fn script(&self) -> String {
        let mut script =
            format!("SECTIONS {{ .text.layout : ALIGN({PAGE}) {{\n. += {};\n", self.lead);
        for (offset, section) in &self.pieces {
            let _ = writeln!(script, ". = ALIGN({LINE}) + {offset}; *({section})");
        }
        script + &format!(". = ALIGN({LINE}) + {};\n}} }} INSERT BEFORE .text;\n", self.tail)
    }

    /// For lld, whose time for a script grows with the square of the functions: an ordering file,
    /// and an object of padding.
    pub fn ordering(&self, target: &Target) -> Result<(String, Vec<u8>)> {
        let mut object =
            object::write::Object::new(BinaryFormat::Elf, target.architecture, target.endianness);
        object.flags = target.flags;
        if let Some(note) = target.properties.as_deref() {
            let id =
                object.add_section(Vec::new(), b".note.gnu.property".into(), SectionKind::Note);
            object.set_section_data(id, note, 8);
        }
        let pieces = self.pieces.iter().map(|(offset, symbol)| (LINE, *offset, Some(*symbol)));
        let pads =
            [(PAGE, self.lead, None)].into_iter().chain(pieces).chain([(LINE, self.tail, None)]);
        let mut order = String::new();
        for (number, (align, size, then)) in pads.enumerate() {
            let id = object.add_section(Vec::new(), b".text".into(), SectionKind::Text);
            let sh_flags = elf::SHF_ALLOC | elf::SHF_EXECINSTR | elf::SHF_GNU_RETAIN;
            object.section_mut(id).flags =
                SectionFlags::Elf { sh_type: elf::SHT_PROGBITS, sh_flags };
            // Equal sections could be folded into one.
            let filling = number.to_le_bytes().into_iter().cycle().take(size as usize);
            object.set_section_data(id, filling.collect::<Vec<u8>>(), align);
            let name = format!("oneknob.pad.{number}");
            order.extend(
                [Some(name.as_str()), then].into_iter().flatten().flat_map(|it| [it, "\n"]),
            );
            object.add_symbol(Symbol {
                name: name.into_bytes(),
                value: 0,
                size: 0,
                kind: object::SymbolKind::Label,
                scope: object::SymbolScope::Compilation,
                weak: false,
                section: SymbolSection::Section(id),
                flags: object::SymbolFlags::None,
            });
        }
        Ok((order, object.write()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(sections: &[String]) -> Code {
        let piece = |it: &String| Piece::new(it, it);
        Code { pieces: sections.iter().map(piece).collect(), ..Code::default() }
    }

    #[test]
    fn an_added_function_changes_no_other_ones_rank_or_offset() {
        let mut sections: Vec<String> = (0..40).map(|n| format!(".text.f{n}")).collect();
        let before = code(&sections);
        sections.insert(3, ".text.never_called".into());
        let after = code(&sections);
        for seed in 1..20 {
            let mut placed = Placement::new(&after, seed);
            placed.pieces.retain(|(_, handle)| *handle != ".text.never_called");
            assert_eq!(placed, Placement::new(&before, seed));
            assert_ne!(placed.pieces, Placement::new(&before, seed + 1).pieces);
            let offsets: HashSet<u64> = placed.pieces.iter().map(|(offset, _)| *offset).collect();
            assert_eq!(offsets, [0, 16, 32, 48].into());
        }
    }

    #[test]
    fn a_name_outlasts_hashes_and_suffixes() {
        for (section, name) in [
            (".text._ZN3app5parse17h38950bd3401e5aa9E", "app::parse"),
            (".text._ZN3app5parse17he6c20fc368c51c15E.llvm.1234567", "app::parse"),
            (".text._RNvCsjrHSEGnQ3l9_3app5parse", "app::parse"),
            (".text.parse.isra.0", "parse"),
            (".text.startup.main", "main"),
            (".text._ZN3app5parseEPKc.constprop.0", "_ZN3app5parseEPKc"),
        ] {
            assert_eq!(lasting_name(section), name);
        }
    }

    #[test]
    fn both_kinds_of_map_give_the_live_functions() {
        let gnu = "Discarded input sections\n\n .text.dead  0x0  0x9 a.o\n\
                   \nLinker script and memory map\n\n.text  0x1000  0x99\n *(.text .text.*)\
                   \n .text  0x1000  0x20 /usr/lib/crt1.o\n .text  0x1020  0x8 old.o\
                   \n .text.a_name_that_is_long\n    0x1030  0x10 a.o\n    0x1030  a_name_that_is_long\
                   \n .text.unlikely.oops\n    0x1040  0x4 a.o\n .text.empty  0x1050  0x0 a.o\n";
        let lld = "VMA LMA Size Align Out In Symbol\n1000 1000 99 16 .text\n\
                   1000 1000 20 16   /usr/lib/crt1.o:(.text)\n1000 1000 20 1     _start\n\
                   1020 1020 8 16   old.o:(.text)\n1020 1020 8 1     old\n\
                   1030 1030 10 16   lib.a(a.o):(.text.a_name_that_is_long)\n1030 1030 0 1     $x\n\
                   1030 1030 10 1     a_name_that_is_long\n1030 1030 10 1     alias\n\
                   1040 1040 4 16   a.o:(.text.unlikely.oops)\n1040 1040 4 1     oops\n";
        let name = "a_name_that_is_long";
        let sections = [".text.a_name_that_is_long", ".text.unlikely.oops"];
        for (found, [hot, cold]) in
            [(Code::of_gnu_map(gnu), sections), (Code::of_lld_map(lld), [name, "oops"])]
        {
            let pieces = vec![
                Piece { handle: hot.into(), name: name.into(), is_cold: false },
                Piece { handle: cold.into(), name: "oops".into(), is_cold: true },
            ];
            assert_eq!(found, Code { pieces, own_bytes: 0x1c, lumped_bytes: 8 });
        }
    }
}
