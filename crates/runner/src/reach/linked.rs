//! The functions of a program or library, hashed from the objects that it was linked from.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use object::read::archive::ArchiveFile;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolKind};
use oneknob_format::records::{CodeFile, Digest};
use regex::bytes;

use super::elf::is_rusts;
use super::{elf, go, hashes};
use crate::relink::{Binary, Link, Linker, OWN, Store};

/// A file of code, with where its functions start.
pub struct Code {
    pub file: CodeFile,
    /// By offset in the file, the places in `file.functions` of those that start there.
    pub starts: BTreeMap<u64, Vec<u32>>,
}

/// What differs between any two arms, and says nothing of their code.
pub struct Surroundings {
    /// Matches the directory of each task, and captures its folder.
    pub places: bytes::Regex,
    /// The names of the project's own Rust crates.
    pub crates: Vec<String>,
}

impl Surroundings {
    pub fn masked<'b>(&self, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        self.places.replace_all(bytes, b"$folder")
    }
}

/// A function as the linker wrote it.
pub struct Function<'a> {
    pub address: u64,
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// What a reader of objects is given.
pub struct Linked<'a> {
    pub program: &'a object::File<'a>,
    /// By [`steady`] name. Local functions may share one.
    pub functions: BTreeMap<String, Vec<Function<'a>>>,
    /// The bytes of each input that was copied, by its path in the link.
    pub inputs: &'a BTreeMap<String, Vec<u8>>,
    /// The linker's arguments, among which are the paths of most inputs.
    pub args: &'a [String],
    pub surroundings: &'a Surroundings,
}

/// What it returns.
pub struct Hashed {
    /// For each of [`Linked::functions`], with whether it is the project's own.
    pub functions: Vec<(Digest, bool)>,
    pub context: Vec<Digest>,
}

/// `runs_only_benchmarks` is for a Go test program whose tests nothing will run.
pub fn code(
    path: &Path,
    (link, store): (&Link, &Store),
    surroundings: &Surroundings,
    runs_only_benchmarks: bool,
) -> Result<Code> {
    let binary =
        Binary::open(path)?.ok_or(std::io::Error::from(std::io::ErrorKind::InvalidData))?;
    let program = object::File::parse(binary.bytes())?;
    ensure!(program.architecture() == Architecture::X86_64, "it is not for x86-64");
    let compiled = (0..).zip(&link.compiled).map(|(number, file)| (format!("lto/{number}"), file));
    let inputs = link.inputs.iter().map(|(path, file)| (path.clone(), file)).chain(compiled);
    let inputs = inputs.map(|(path, file)| Ok((path, fs::read(store.input(*file))?)));
    let inputs = inputs.collect::<Result<_>>()?;
    let functions = functions(&program, link.linker);
    ensure!(!functions.is_empty(), "it has no symbols");
    let linked =
        Linked { program: &program, functions, inputs: &inputs, args: &link.args, surroundings };
    let Hashed { functions, context } = match link.linker {
        Linker::Go => go::hash(&linked, runs_only_benchmarks)?,
        _ => elf::hash(&linked)?,
    };
    let is_option = |arg: &&String| {
        !arg.contains(OWN)
            && !arg.starts_with("-buildid=")
            && !link.inputs.contains_key(arg.trim_start_matches("./"))
    };
    let options = Vec::from_iter(link.args.iter().filter(is_option));
    let loaded = (binary.needed(), binary.rpath(), bulk(&program, link.linker));
    let how = format!("{:?}", (&link.program, options, &link.env, loaded));
    let context = hashes::joined(Digest::of(surroundings.masked(how.as_bytes())), context);
    let mut code = Code {
        file: CodeFile {
            context,
            functions: BTreeMap::new(),
            own: BTreeSet::new(),
            sizes: Vec::new(),
        },
        starts: BTreeMap::new(),
    };
    for (place, ((name, copies), (hash, is_own))) in
        (0..).zip(linked.functions.into_iter().zip(functions))
    {
        code.file.functions.insert(name, format!("{hash:.16}"));
        code.file.own.extend(is_own.then_some(place));
        code.file.sizes.push(copies.iter().map(|copy| copy.bytes.len() as u64).sum());
        copies.iter().for_each(|copy| code.starts.entry(copy.offset).or_default().push(place));
    }
    Ok(code)
}

/// The amounts of data that are worked through though no function refers to it: by each new thread, by
/// the loader, and by Go's collector. Each is counted in steps that cost a few microseconds at most.
fn bulk(program: &object::File, linker: Linker) -> [u64; 3] {
    let size = |names: &[&str]| -> u64 {
        names.iter().filter_map(|name| program.section_by_name(name)).map(|it| it.size()).sum()
    };
    // A relocation takes 24 bytes, or one bit where they are packed.
    let relocations = size(&[".rela.dyn", ".rela.plt"]) / 24 + size(&[".relr.dyn"]) * 8;
    let scanned = if linker == Linker::Go { size(&[".data", ".bss"]) } else { 0 };
    [size(&[".tdata", ".tbss"]) / 1024, relocations / 256, scanned / (32 * 1024)]
}

fn functions<'a>(
    program: &object::File<'a>,
    linker: Linker,
) -> BTreeMap<String, Vec<Function<'a>>> {
    let mut sections = HashMap::new();
    let mut functions: BTreeMap<String, Vec<Function>> = BTreeMap::new();
    // Go marks the ends of its code with empty symbols.
    let is_function = |it: &object::Symbol| {
        it.kind() == SymbolKind::Text && (it.size() > 0 || linker != Linker::Go)
    };
    for symbol in program.symbols().filter(is_function) {
        let mut find = || {
            let index = symbol.section_index()?;
            let (address, offset, code) = (*sections.entry(index).or_insert_with(|| {
                let section = program.section_by_index(index).ok()?;
                Some((section.address(), section.file_range()?.0, section.data().ok()?))
            }))?;
            let start =
                symbol.address().checked_sub(address).filter(|it| *it < code.len() as u64)?;
            let bytes = code.get(start as usize..(start + symbol.size()) as usize)?;
            Some((
                steady(symbol.name().ok()?).into_owned(),
                Function { address: symbol.address(), offset: offset + start, bytes },
            ))
        };
        find()
            .into_iter()
            .for_each(|(name, function)| functions.entry(name).or_default().push(function));
    }
    functions
}

/// A symbol's name without what compilers and linkers add to it: LLVM's hash of its whole module, its
/// number for each copy of a Rust function under LTO, and Go's mark of a calling convention. Go's
/// linker also writes `·` as a dot.
pub fn steady(name: &str) -> Cow<'_, str> {
    static ADDED: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new(r"\.llvm\.[0-9]+|\.abi0$").expect("a fixed pattern"));
    let name = if name.contains(".llvm.") || name.ends_with(".abi0") {
        ADDED.replace_all(name, "")
    } else {
        let copied = name.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
        copied.map(|(name, _)| name).filter(|name| is_rusts(name)).unwrap_or(name).into()
    };
    if name.contains('·') { name.replace('·', ".").into() } else { name }
}

/// The members of an archive, or else the file itself. Those of a thin archive are inputs of their own.
pub fn members(input: &[u8]) -> Result<Vec<&[u8]>> {
    match ArchiveFile::parse(input) {
        Ok(archive) if archive.is_thin() => Ok(Vec::new()),
        Ok(archive) => archive.members().map(|member| Ok(member?.data(input)?)).collect(),
        Err(_) => Ok(vec![input]),
    }
}
