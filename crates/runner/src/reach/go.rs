//! Hashing the functions of a Go program from its packages' objects.
//!
//! The format is that of Go 1.20 and later, as `cmd/internal/goobj` describes it. A piece is a symbol.
//! Line numbers lie in tables of their own, which are left out.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use oneknob_format::records::Digest;

use super::hashes::{self, Piece};
use super::linked::{Hashed, Linked, members, steady};
use crate::relink::OWN;

const MAGIC: &[u8] = b"\n!\n\0go120ld";
const IS_STANDARD: u32 = 16;

/// The blocks of an object that are read here, by their places in its header.
const PACKAGES: usize = 1;
const DEFINITIONS: usize = 3;
const SHORT_HASHED: usize = 4;
const HASHED: usize = 5;
const BY_NAME: usize = 6;
const REFERENCES: usize = 7;
const RELOCATION_INDEX: usize = 11;
const ADDITION_INDEX: usize = 12;
const DATA_INDEX: usize = 13;
const RELOCATIONS: usize = 14;
const ADDITIONS: usize = 15;
const DATA: usize = 16;

const SYMBOL_BYTES: usize = 21;
const RELOCATION_BYTES: usize = 23;
const ADDITION_BYTES: usize = 9;
/// The kinds of addition that matter: a variable's type, the mark of a function, and a function's
/// data for the collector and for `defer`.
const TYPE: u8 = 0;
const FUNCTION: u8 = 1;
const FUNCTION_DATA: u8 = 2;
/// The calling convention of a symbol that no other object can name.
const STATIC: [u8; 2] = [0xff; 2];

/// The highest numbers of packages stand for kinds of symbol.
const LAST_PACKAGE: usize = (1 << 31) - 1;

/// What `go test` lists for `main`, beside the benchmarks. A new one of those may leave data to the others.
const LISTS_OF_TESTS: [&str; 3] = ["main.tests", "main.fuzzTargets", "main.examples"];

#[derive(Clone, PartialEq, Eq, Hash)]
enum Id<'a> {
    Symbol(usize, usize),
    /// Every definition of a name, which many packages may have for a type or a generic function.
    Named(&'a str),
    Function(&'a str),
}

/// An object, from its magic on.
struct Object<'a>(&'a [u8]);

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

impl<'a> Object<'a> {
    fn start(&self, block: usize) -> Option<usize> {
        word(self.0, 20 + 4 * block)
    }

    /// The place of a block's first symbol. All symbols lie in one row.
    fn first_in(&self, block: usize) -> Option<usize> {
        Some(self.start(block)?.checked_sub(self.start(DEFINITIONS)?)? / SYMBOL_BYTES)
    }

    fn symbol(&self, place: usize) -> Option<&'a [u8]> {
        self.0.get(self.start(DEFINITIONS)? + place * SYMBOL_BYTES..)?.get(..SYMBOL_BYTES)
    }

    fn text(&self, reference: &[u8]) -> Option<&'a str> {
        let bytes = self.0.get(word(reference, 4)?..)?.get(..word(reference, 0)?)?;
        Some(str::from_utf8(bytes).unwrap_or_default())
    }

    /// A symbol's part of a block whose items have `size` bytes.
    fn part(&self, place: usize, [index, block]: [usize; 2], size: usize) -> Option<&'a [u8]> {
        let [from, to] = [place, place + 1].map(|it| word(self.0, self.start(index)? + 4 * it));
        self.0.get(self.start(block)?..)?.get(from? * size..to? * size)
    }

    fn additions(&self, place: usize) -> Option<impl Iterator<Item = &'a [u8]>> {
        Some(self.part(place, [ADDITION_INDEX, ADDITIONS], ADDITION_BYTES)?.chunks(ADDITION_BYTES))
    }

    fn relocations(&self, place: usize) -> Option<impl Iterator<Item = &'a [u8]>> {
        let all = self.part(place, [RELOCATION_INDEX, RELOCATIONS], RELOCATION_BYTES)?;
        Some(all.chunks(RELOCATION_BYTES))
    }

    /// The place of a symbol that this object lists itself. `target` is a kind of symbol, and an index.
    fn own_place(&self, target: &[u8]) -> Option<usize> {
        let block = match LAST_PACKAGE.checked_sub(word(target, 0)?)? {
            0 => BY_NAME,
            1 => SHORT_HASHED,
            2 => HASHED,
            4 => DEFINITIONS,
            _ => return None,
        };
        Some(self.first_in(block)? + word(target, 4)?)
    }

    /// Whether a symbol is known by its contents, and not by its name.
    fn is_hashed(&self, place: usize) -> Option<bool> {
        Some((self.first_in(SHORT_HASHED)?..self.first_in(BY_NAME)?).contains(&place))
    }

    fn is_function(&self, place: usize) -> Option<bool> {
        Some(self.additions(place)?.any(|addition| addition[0] == FUNCTION))
    }
}

struct Objects<'a> {
    linked: &'a Linked<'a>,
    all: Vec<Object<'a>>,
    /// By [`prefix`], the object of its Go files.
    packages: HashMap<String, usize>,
    named: HashMap<&'a str, Vec<(usize, usize)>>,
    /// By steady name.
    functions: HashMap<String, Vec<(usize, usize)>>,
    /// For each temporary variable, the places in other data that point to it.
    holders: HashMap<(usize, usize), BTreeSet<String>>,
    /// The objects of the standard library.
    standard: BTreeSet<usize>,
    left_out: &'a [&'a str],
}

pub fn hash<'a>(linked: &'a Linked<'a>, runs_only_benchmarks: bool) -> Result<Hashed> {
    let input = |path: &str| linked.inputs.get(path).with_context(|| format!("{path} is missing"));
    let listed = str::from_utf8(input(&format!("{OWN}/importcfg"))?)?.lines();
    let listed = listed.filter_map(|line| line.strip_prefix("packagefile ")?.split_once('='));
    let (all, packages, named, functions, holders, standard) = Default::default();
    let left_out = if runs_only_benchmarks { &LISTS_OF_TESTS[..] } else { &[] };
    let mut objects =
        Objects { linked, all, packages, named, functions, holders, standard, left_out };
    // The compilers' versions and settings, and what cgo has compiled for the standard library.
    let mut context = BTreeSet::new();
    for (package, path) in listed.chain([("main", &*format!("{OWN}/main.a"))]) {
        // The first member only describes the package to those that import it.
        for member in members(input(path)?)?.into_iter().skip(1) {
            if !member.starts_with(b"go object ") {
                // The C libraries that such a package names are linked without a record.
                let first = objects.packages.get(&prefix(package));
                ensure!(
                    first.is_some_and(|it| objects.standard.contains(it)),
                    "{package} uses cgo"
                );
                context.insert(Digest::of(member));
                continue;
            }
            let start =
                memmem::find(member, MAGIC).context("its objects have an unknown format")?;
            let lines = member[..start].split(|byte| *byte == b'\n');
            context.extend(
                lines
                    .filter(|line| !line.is_empty() && !line.starts_with(b"build id "))
                    .map(Digest::of),
            );
            objects.add(package, Object(&member[start + 3..])).context("an object is damaged")?;
        }
    }
    ensure!(objects.named.contains_key("main..inittask"), "its initialisers cannot be found");
    let functions = linked.functions.keys().map(|name| Id::Function(name));
    let roots = Vec::from_iter(functions.chain([Id::Named("main..inittask")]));
    let mut hashes = hashes::of(&roots, |id| objects.piece(id).context("an object is damaged"))?;
    // The linker drops the initialiser of a map that nothing uses.
    let initialisers =
        Vec::from_iter(linked.functions.keys().filter(|it| it.contains(".map.init.")));
    context.extend(hashes.pop().into_iter().chain([Digest::of(format!("{initialisers:?}"))]));
    let is_own = linked.functions.keys().map(|name| {
        let copies = objects.functions.get(name).map_or(&[][..], Vec::as_slice);
        let is_standard = |it: &(usize, usize)| objects.standard.contains(&it.0);
        !copies.is_empty() && !copies.iter().any(is_standard)
    });
    Ok(Hashed {
        functions: hashes.into_iter().zip(is_own).collect(),
        context: context.into_iter().collect(),
    })
}

fn is_temporary(name: &str) -> bool {
    name.contains("..stmp_") || name.contains("..gobytes")
}

/// An import path as it starts the names of symbols.
fn prefix(path: &str) -> String {
    let last = path.rfind('/').unwrap_or(0);
    let escape = |(at, byte): (usize, u8)| match byte {
        ..=b' ' | b'%' | b'"' | 0x7f.. => format!("%{byte:02x}"),
        b'.' if at >= last => "%2e".to_owned(),
        _ => char::from(byte).to_string(),
    };
    path.bytes().enumerate().map(escape).collect()
}

impl<'a> Objects<'a> {
    fn add(&mut self, package: &str, object: Object<'a>) -> Option<()> {
        let number = self.all.len();
        let first = *self.packages.entry(prefix(package)).or_insert(number);
        // An object of assembly does not say so itself.
        if word(object.0, 16)? as u32 & IS_STANDARD != 0 || self.standard.contains(&first) {
            self.standard.insert(number);
        }
        for place in 0..object.first_in(REFERENCES)? {
            let symbol = object.symbol(place)?;
            let name = object.text(symbol)?;
            if object.is_function(place)? {
                self.functions.entry(steady(name).into_owned()).or_default().push((number, place));
            } else if !name.is_empty() && !object.is_hashed(place)? && symbol[8..10] != STATIC {
                self.named.entry(name).or_default().push((number, place));
            }
        }
        self.add_holders(number, &object)?;
        self.all.push(object);
        Some(())
    }

    fn add_holders(&mut self, number: usize, object: &Object) -> Option<()> {
        let name_at = |place| object.text(object.symbol(place)?);
        for place in 0..object.first_in(REFERENCES)? {
            if object.is_function(place)? {
                continue;
            }
            let holder = name_at(place).map(|name| if is_temporary(name) { "" } else { name })?;
            for relocation in object.relocations(place)? {
                let Some(held) = object.own_place(&relocation[15..]) else { continue };
                if is_temporary(name_at(held)?) {
                    let offset = word(relocation, 0)?;
                    self.holders
                        .entry((number, held))
                        .or_default()
                        .insert(format!("{holder}+{offset}"));
                }
            }
        }
        Some(())
    }

    fn piece(&self, id: &Id<'a>) -> Option<Piece<Id<'a>>> {
        let any_of =
            |all: &[(usize, usize)]| Piece::any_of(all.iter().map(|it| Id::Symbol(it.0, it.1)));
        match *id {
            Id::Symbol(object, place) => self.symbol(object, place),
            Id::Named(name) => Some(any_of(&self.named[name])),
            Id::Function(name) => {
                Some(self.functions.get(name).map(|all| any_of(all)).unwrap_or_else(|| {
                    // One from C is covered by the context. Of any other, only its bytes are known.
                    let mut piece = Piece::new();
                    let written = self.linked.functions[name].iter().filter(|_| name.contains('.'));
                    written.for_each(|function| piece.add(function.bytes));
                    piece
                }))
            }
        }
    }

    fn symbol(&self, number: usize, place: usize) -> Option<Piece<Id<'a>>> {
        let (object, mut piece) = (&self.all[number], Piece::new());
        let symbol = object.symbol(place)?;
        let name = object.text(symbol)?;
        if self.left_out.contains(&name) {
            return Some(piece);
        }
        // The compiler numbers its temporary variables through the whole package. And the data of
        // equal contents takes the name of whichever function first needs it.
        piece.add(if object.is_hashed(place)? || is_temporary(name) { "" } else { name });
        // Two variables that point to one object do not point to two equal ones.
        self.holders.get(&(number, place)).into_iter().flatten().for_each(|it| piece.add(it));
        // Its calling convention and kind, and its size and alignment.
        piece.add([&symbol[8..11], &symbol[13..]].concat());
        let data = object.part(place, [DATA_INDEX, DATA], 1)?;
        piece.add(self.linked.surroundings.masked(data));
        for (how, target) in object.relocations(place)?.map(|it| it.split_at(15)) {
            piece.add(how);
            self.refer(&mut piece, number, target)?;
        }
        for addition in object.additions(place)?.filter(|it| [TYPE, FUNCTION_DATA].contains(&it[0]))
        {
            self.refer(&mut piece, number, &addition[1..])?;
        }
        Some(piece)
    }

    /// `target` is the number of a package, or of a kind of symbol, and a place there.
    fn refer(&self, piece: &mut Piece<Id<'a>>, number: usize, target: &[u8]) -> Option<()> {
        let (object, package, index) = (&self.all[number], word(target, 0)?, word(target, 4)?);
        let (number, place) = match object.own_place(target) {
            Some(place) => (number, place),
            // None, or one of the runtime's that the compiler knows.
            None if package == 0 || package == LAST_PACKAGE - 3 => {
                piece.add(target);
                return Some(());
            }
            None => {
                let path = object.text(object.0.get(object.start(PACKAGES)? + 8 * package..)?)?;
                (*self.packages.get(path)?, index)
            }
        };
        let object = &self.all[number];
        let symbol = object.symbol(place)?;
        let (name, is_defined) = (object.text(symbol)?, place < object.first_in(REFERENCES)?);
        // Assembly may define a variable that Go only declares.
        let is_shared = !object.is_hashed(place)? && symbol[8..10] != STATIC && !name.is_empty();
        if is_shared && self.named.contains_key(name) {
            piece.refer_to(Id::Named(name));
        } else if !is_defined || object.is_function(place)? {
            piece.add(name);
            piece.add(&symbol[8..10]);
        } else {
            piece.refer_to(Id::Symbol(number, place));
        }
        Some(())
    }
}
