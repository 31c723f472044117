//! What relinking needs to know of an ELF program or shared library.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use memchr::memmem;
use object::read::elf::{ElfFile, FileHeader};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, SymbolKind, elf};
use oneknob_format::records::{Digest, Hasher};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Linker {
    /// Also any other that leaves no mark in its output.
    Gnu,
    Lld,
    Go,
    Gold,
    Mold,
    Wild,
}

impl Linker {
    pub fn name(self) -> &'static str {
        match self {
            Linker::Gnu => "GNU ld",
            Linker::Lld => "lld",
            Linker::Go => "Go's linker",
            Linker::Gold => "gold",
            Linker::Mold => "mold",
            Linker::Wild => "wild",
        }
    }
}

/// A function's name and address.
pub type Function = (String, u64);

/// What a further object must be like to join a program's link.
pub struct Target {
    pub architecture: object::Architecture,
    pub endianness: object::Endianness,
    pub flags: object::FileFlags,
    /// Protections such as BTI hold only if every object says that it has them.
    pub properties: Option<Vec<u8>>,
}

/// The bytes of a file that is known to parse.
pub struct Binary(Vec<u8>);

impl Binary {
    /// `None` for any other file, such as an object file or detached debug information.
    pub fn open(path: &Path) -> io::Result<Option<Binary>> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.by_ref().take(4).read_to_end(&mut bytes)?;
        if bytes != elf::ELFMAG {
            return Ok(None);
        }
        file.read_to_end(&mut bytes)?;
        let runs = object::File::parse(&*bytes).is_ok_and(|file| {
            let text = file.section_by_name(".text");
            matches!(file.kind(), ObjectKind::Executable | ObjectKind::Dynamic)
                && text.is_none_or(|text| text.kind() == SectionKind::Text)
        });
        Ok(runs.then_some(Binary(bytes)))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    fn file(&self) -> object::File<'_> {
        object::File::parse(&*self.0).expect("it parsed when it was opened")
    }

    fn section(&self, name: &str) -> Option<&[u8]> {
        self.file().section_by_name(name)?.data().ok()
    }

    /// A hash of what is loaded, and of the libraries and symbols that it names. Stripping leaves
    /// it alone, and so does rewriting the build id or the RPATH in place.
    pub fn image(&self) -> Digest {
        // These hold the RPATH, the numbers of sections and the output's own name.
        const VOLATILE: [&str; 4] = [".dynstr", ".dynamic", ".dynsym", ".gnu.version_d"];
        let (file, mut hasher) = (self.file(), Hasher::new());
        for section in file.sections().filter(|it| it.address() != 0 && it.size() != 0) {
            let name = section.name().unwrap_or_default();
            if section.kind() != SectionKind::Note && !VOLATILE.contains(&name) {
                hasher.update(
                    format!("{name}\0{}\0{}\0", section.address(), section.size()).as_ref(),
                );
                hasher.update(section.data().unwrap_or_default());
            }
        }
        let symbols = file.dynamic_symbols().filter_map(|symbol| symbol.name().ok());
        let libraries = self.dynamic(&[elf::DT_NEEDED, elf::DT_SONAME]);
        for name in libraries.iter().map(String::as_str).chain(symbols) {
            hasher.update(name.as_bytes());
            hasher.update(b"\0");
        }
        hasher.finish().sha256
    }

    /// Empty if it has none.
    pub fn rpath(&self) -> String {
        self.dynamic(&[elf::DT_RUNPATH, elf::DT_RPATH]).pop().unwrap_or_default()
    }

    pub fn needed(&self) -> Vec<String> {
        self.dynamic(&[elf::DT_NEEDED])
    }

    pub fn has_soname(&self) -> bool {
        !self.dynamic(&[elf::DT_SONAME]).is_empty()
    }

    fn dynamic(&self, tags: &[elf::DynamicTag]) -> Vec<String> {
        fn strings<Elf: FileHeader>(file: &ElfFile<Elf>, tags: &[elf::DynamicTag]) -> Vec<String> {
            let Ok(table) = file.elf_dynamic_table() else { return Vec::new() };
            let entries = table.iter().filter(|entry| tags.contains(&entry.tag));
            let texts = entries.filter_map(|entry| table.string(entry).ok());
            texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect()
        }
        match self.file() {
            object::File::Elf32(file) => strings(&file, tags),
            object::File::Elf64(file) => strings(&file, tags),
            _ => Vec::new(),
        }
    }

    pub fn target(&self) -> Target {
        let file = self.file();
        Target {
            architecture: file.architecture(),
            endianness: file.endianness(),
            flags: file.flags(),
            properties: self.section(".note.gnu.property").map(<[u8]>::to_vec),
        }
    }

    pub fn has_debug_info(&self) -> bool {
        self.file().has_debug_symbols()
    }

    /// The linker that made it, by the mark that it left.
    pub fn linker(&self) -> Linker {
        let comment = self.section(".comment").unwrap_or_default();
        let says = |mark: &str| memmem::find(comment, mark.as_bytes()).is_some();
        match () {
            () if self.section(".go.buildinfo").is_some() => Linker::Go,
            () if self.section(".note.gnu.gold-version").is_some() => Linker::Gold,
            () if says("mold ") => Linker::Mold,
            () if says("Linker: Wild") => Linker::Wild,
            () if says("LLD ") => Linker::Lld,
            () => Linker::Gnu,
        }
    }

    /// The functions of its symbol table, sorted.
    pub fn functions(&self) -> Vec<Function> {
        let file = self.file();
        let defined =
            file.symbols().filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined());
        let named = defined.filter_map(|it| Some((it.name().ok()?.to_owned(), it.address())));
        let mut functions: Vec<Function> = named.collect();
        functions.sort();
        functions
    }
}
