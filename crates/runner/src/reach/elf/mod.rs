//! Hashing the functions of a program that was linked from ELF objects, as for C, C++ and Rust.
//!
//! Inputs that are installed were not copied, and are the same for every arm.

mod frames;
mod linker;
mod objects;
mod pieces;

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use object::{Object, ObjectKind, ObjectSymbol, SymbolKind};
use oneknob_format::records::Digest;

use super::hashes;
use super::linked::{Hashed, Linked, members};
use linker::INITIALISERS;
use objects::Objects;
pub use objects::is_rusts;
use pieces::Id;

pub fn hash<'a>(linked: &'a Linked<'a>) -> Result<Hashed> {
    let (program, mut objects) = (linked.program, Objects::new(linked));
    // A linker script or LLVM's bitcode can bear on any function.
    let mut unread = BTreeSet::new();
    let mut inputs = Vec::from_iter(linked.inputs);
    let places: HashMap<&str, usize> = linked
        .args
        .iter()
        .map(|arg| arg.trim_start_matches("./"))
        .zip(0..linked.args.len())
        .rev()
        .collect();
    inputs.sort_by_key(|(path, _)| places.get(path.as_str()));
    let mut spans = Vec::new();
    for (_, input) in inputs {
        let first = objects.inputs.len();
        for member in members(input)? {
            match object::File::parse(member) {
                Ok(file) if file.kind() == ObjectKind::Relocatable => objects.add(file)?,
                Ok(_) => {}
                Err(_) => _ = unread.insert(Digest::of(linked.surroundings.masked(member))),
            }
        }
        spans.push(first..objects.inputs.len());
    }
    let files =
        spans.into_iter().map(|span| objects.inputs[span].iter().map(|it| &it.file).collect());
    objects.grounds = linker::grounds(linked, &Vec::from_iter(files))?;
    let exported = program.dynamic_symbols().filter(|it| !it.is_undefined());
    let exported = BTreeSet::from_iter(exported.filter_map(|it| it.name().ok()));
    let mut roots = Vec::from_iter(linked.functions.keys().map(|name| Id::Function(name)));
    let mut used = HashSet::new();
    let functions = hashes::of(&roots, |id| {
        used.insert(id.clone());
        objects.piece(id)
    })?;
    // Another library, or code that is installed, may read such data by its name.
    let data = program.symbols().filter(|it| it.is_global() && it.kind() != SymbolKind::Text);
    let data = Vec::from_iter(
        data.filter(|it| it.name().is_ok_and(|name| objects.globals.contains_key(name))),
    );
    // Rust's own library names none of a project's variables.
    let is_installed = |name: &str| !objects.functions.contains_key(name) && !is_rusts(name);
    let named = linker::named_by_installed_code(linked, &data, is_installed);
    let data = data.iter().filter_map(|it| it.name().ok()).filter(|name| {
        exported.contains(name) || named.contains(name) || !used.contains(&Id::Global(name))
    });
    roots = BTreeSet::from_iter(data).into_iter().map(Id::Global).collect();
    // Names do not tell the order of two initialisers that have the same one.
    let initialisers = linker::initialisers(program)?;
    let is_shared = |name: &String| linked.functions.get(name).is_some_and(|it| it.len() > 1);
    if initialisers.iter().flatten().any(is_shared) {
        roots.extend(objects.sections(|name| INITIALISERS.iter().any(|it| name.starts_with(it))));
        unread.insert(objects.grounds);
    }
    let mut context = hashes::of(&roots, |id| objects.piece(id))?;
    context.extend(unread);
    // A symbol's visibility decides how the linker binds the calls of it.
    let bound = program.dynamic_symbols().filter(|it| !it.is_undefined());
    let bound = BTreeSet::from_iter(bound.map(|it| format!("{:?}", (it.name(), it.flags()))));
    context.push(Digest::of(format!("{:?}", (bound, initialisers))));
    let is_own = linked.functions.keys().map(|name| {
        let crates = &linked.surroundings.crates;
        objects.functions.contains_key(name)
            && (!is_rusts(name) || crates.iter().any(|it| is_of_crate(name, it)))
    });
    Ok(Hashed { functions: functions.into_iter().zip(is_own).collect(), context })
}

/// A symbol spells a crate's name after its length, or between `$` and `..` where it names a type.
fn is_of_crate(symbol: &str, name: &str) -> bool {
    symbol.contains(&format!("{}{name}", name.len())) || symbol.contains(&format!("${name}.."))
}
