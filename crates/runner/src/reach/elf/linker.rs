//! What an ELF linker has decided, as far as its program shows that, and the facts that it went by.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use object::{Object, ObjectSection, ObjectSymbol, Relocation, RelocationTarget, SymbolKind};
use oneknob_format::records::{Digest, Hasher};

use crate::reach::linked::{Linked, steady};

/// The sections that list the functions which run before and after `main`.
pub const INITIALISERS: [&str; 5] =
    [".preinit_array", ".init_array", ".fini_array", ".ctors", ".dtors"];

/// The hash of all by which a linker chooses members of archives, their order, and one definition of
/// several: its arguments, and what each object defines and needs. `inputs` are in the order of the link,
/// each with its objects.
pub fn grounds(linked: &Linked, inputs: &[Vec<&object::File>]) -> Result<Digest> {
    let mut hasher = Hasher::new();
    for arg in linked.args {
        // An object's own name may be made up anew in each build.
        let is_input = linked.inputs.contains_key(arg.trim_start_matches("./"));
        hasher.update(&linked.surroundings.masked(if is_input {
            b"input"
        } else {
            arg.as_bytes()
        }));
        hasher.update(b"\0");
    }
    for objects in inputs {
        for object in objects {
            for symbol in object.symbols().filter(|it| !it.is_local()) {
                hasher.update(symbol.name_bytes()?);
                hasher.update(&[0, symbol.is_undefined().into(), symbol.is_weak().into()]);
            }
            hasher.update(b"\0object\0");
        }
        hasher.update(b"\0input\0");
    }
    Ok(hasher.finish().sha256)
}

/// By address, the first name of each function. Two names have one address only if this is the same for both.
pub fn first_names<'l>(linked: &'l Linked) -> HashMap<u64, &'l str> {
    let all = linked.functions.iter().rev();
    all.flat_map(|(name, copies)| copies.iter().map(move |it| (it.address, name.as_str())))
        .collect()
}

/// The names of each function that runs before or after `main`, in their order.
pub fn initialisers(program: &object::File) -> Result<Vec<BTreeSet<String>>> {
    let mut names: HashMap<u64, BTreeSet<String>> = HashMap::new();
    for symbol in program.symbols().filter(|it| it.kind() == SymbolKind::Text) {
        names.entry(symbol.address()).or_default().insert(steady(symbol.name()?).into_owned());
    }
    let loaded: HashMap<u64, Relocation> =
        program.dynamic_relocations().into_iter().flatten().collect();
    let exported =
        HashMap::<_, _>::from_iter(program.dynamic_symbols().map(|it| (it.index(), it.address())));
    let mut all = Vec::new();
    for section in INITIALISERS.iter().filter_map(|name| program.section_by_name(name)) {
        for (place, pointer) in (section.address()..).step_by(8).zip(section.data()?.as_chunks().0)
        {
            let address = match loaded.get(&place).map(|it| (it.target(), it.addend())) {
                Some((RelocationTarget::Symbol(symbol), _)) => {
                    exported.get(&symbol).copied().unwrap_or(0)
                }
                Some((_, addend)) => addend as u64,
                None => u64::from_le_bytes(*pointer),
            };
            all.push(names.get(&address).cloned().unwrap_or_default());
        }
        all.push(BTreeSet::new());
    }
    Ok(all)
}

/// The variables whose addresses stand in the code of functions that came from installed archives,
/// whose objects are not at hand. Any four bytes are taken for an address, so a few more may be named.
pub fn named_by_installed_code<'a>(
    linked: &Linked<'a>,
    variables: &[object::Symbol<'a, '_>],
    is_installed: impl Fn(&str) -> bool,
) -> HashSet<&'a str> {
    // An operand counts from the end of its instruction, which a constant of up to four bytes may put off.
    const SLACK: u64 = 4;
    let ends =
        BTreeSet::from_iter(variables.iter().map(|it| (it.address() + it.size(), it.address())));
    let (ends, mut hit) = (BTreeMap::from_iter(ends.into_iter().rev()), HashSet::new());
    let installed = linked.functions.iter().filter(|(name, _)| is_installed(name));
    for function in installed.flat_map(|(_, copies)| copies) {
        for (after, bytes) in (function.address + 4..).zip(function.bytes.windows(4)) {
            let number = i64::from(i32::from_le_bytes(bytes.try_into().unwrap_or_default()));
            let fixed = Some(number as u64)
                .filter(|_| linked.program.kind() == object::ObjectKind::Executable);
            for target in fixed.into_iter().chain(after.checked_add_signed(number)) {
                let near = ends.range(target.saturating_add(1)..).map(|(_, start)| *start);
                hit.extend(near.take_while(|start| *start <= target.saturating_add(SLACK)));
            }
        }
    }
    variables
        .iter()
        .filter(|it| hit.contains(&it.address()))
        .filter_map(|it| it.name().ok())
        .collect()
}
