//! objdump's output without addresses, so that an instruction of another length changes no line but
//! its own. Labels end with `:`, and instructions are indented.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

macro_rules! pattern {
    ($text:literal) => {{
        static PATTERN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($text).expect("a fixed pattern"));
        &*PATTERN
    }};
}

/// A section, by its position in the object, and an address.
type Place = (usize, u64);

/// One object file, or one member of an archive.
#[derive(Default)]
struct Object<'a> {
    sections: Vec<&'a str>,
    symbols: BTreeMap<Place, &'a str>,
    code: BTreeMap<Place, Instruction<'a>>,
}

struct Instruction<'a> {
    /// Up to the address that it refers to, if it has one.
    head: &'a str,
    /// That address, and what objdump calls it.
    target: Option<(u64, &'a str)>,
    /// The type and the value of each. In an unlinked object they are the real target.
    relocations: Vec<(&'a str, &'a str)>,
}

/// `None` if there is not one instruction.
pub fn normalise(dump: &str) -> Option<String> {
    let mut objects = vec![Object::default()];
    for line in dump.lines() {
        if pattern!(r":[ \t]+file format [^ ]+( [^ ]+)?$").is_match(line) {
            objects.push(Object::default());
        } else {
            objects.last_mut()?.take(line);
        }
    }
    objects.retain(|object| !object.code.is_empty());
    (!objects.is_empty()).then(|| objects.iter().map(Object::render).collect())
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

impl<'a> Object<'a> {
    fn take(&mut self, line: &'a str) -> Option<()> {
        if let Some(name) = line.strip_prefix("Disassembly of section ") {
            self.sections.push(name.trim_end_matches(':'));
            return Some(());
        }
        let section = self.sections.len().checked_sub(1)?;
        if let Some((address, name)) = line.strip_suffix(">:").and_then(|it| it.split_once(" <")) {
            self.symbols.insert((section, hex(address)?), name);
            return Some(());
        }
        let (address, rest) = line.trim().split_once(':')?;
        let (place, rest) = ((section, hex(address)?), rest.trim());
        match rest.split_once(char::is_whitespace) {
            Some((kind, value)) if kind.starts_with("R_") || kind.contains("_RELOC_") => {
                self.code.last_entry()?.get_mut().relocations.push((kind, value.trim()));
            }
            _ => drop(self.code.insert(place, Instruction::parse(rest))),
        }
        Some(())
    }

    /// The instruction of this object that an instruction refers to.
    fn destination(&self, from: Place, instruction: &Instruction) -> Option<Place> {
        let place = match instruction.relocations.first() {
            None => (from.0, instruction.target?.0),
            Some((kind, value)) => {
                let (name, addend) = split_addend(value);
                // On x86-64 a displacement counts from the end of its four bytes.
                let bias = if matches!(*kind, "R_X86_64_PC32" | "R_X86_64_PLT32") { 4 } else { 0 };
                let may_be_code = name.starts_with(".text").then_some(&self.sections)?;
                let section = may_be_code.iter().position(|section| *section == name)?;
                (section, u64::try_from(addend.checked_add(bias)?).ok()?)
            }
        };
        self.code.contains_key(&place).then_some(place)
    }

    /// The symbol that a place lies in.
    fn owner(&self, place: Place) -> &'a str {
        self.symbols.range(..=place).next_back().map_or("", |(_, name)| name)
    }

    /// Numbers the destinations inside each symbol, so that other symbols' numbers never move.
    fn labels(&self) -> BTreeMap<Place, String> {
        let places = self.code.iter().filter_map(|(&from, it)| self.destination(from, it));
        let places: BTreeSet<_> =
            places.filter(|place| !self.symbols.contains_key(place)).collect();
        let mut counts = BTreeMap::new();
        let label = |place| {
            let count =
                counts.entry(self.owner(place)).and_modify(|count| *count += 1).or_insert(1);
            (place, format!(".L{count}"))
        };
        places.into_iter().map(label).collect()
    }

    fn render(&self) -> String {
        let labels = self.labels();
        let mut listing = String::new();
        let mut reachable = true;
        for (&place, instruction) in &self.code {
            let symbol = self.symbols.get(&place).copied();
            if let Some(label) = symbol.or(labels.get(&place).map(String::as_str)) {
                let _ = writeln!(listing, "{label}:");
                reachable = true;
            }
            // Padding that never runs grows and shrinks with its neighbours. Other nops cost time.
            if reachable || !instruction.is_padding() {
                let name = self.destination(place, instruction).map(|to| match labels.get(&to) {
                    Some(label) if self.owner(to) == self.owner(place) => label.clone(),
                    label => format!("{}{}", self.owner(to), label.map_or("", String::as_str)),
                });
                let _ = writeln!(listing, "    {}", instruction.render(name));
                reachable = !instruction.never_falls_through();
            }
        }
        listing
    }
}

/// `name+0x10` and `name-0x4`.
fn split_addend(value: &str) -> (&str, i64) {
    let split = |sign: &str| {
        let (name, digits) = value.rsplit_once(sign)?;
        Some((name, i64::from_str_radix(digits, 16).ok()?))
    };
    let negative = || split("-0x").map(|(name, addend)| (name, addend.saturating_neg()));
    split("+0x").or_else(negative).unwrap_or((value, 0))
}

impl<'a> Instruction<'a> {
    fn parse(text: &'a str) -> Self {
        let found = pattern!(r"[ \t,](?:0x)?([0-9a-f]+) <(.*)>").captures(text);
        let parts = found.and_then(|found| {
            let (address, name) = (hex(&found[1])?, found.get(2)?.as_str());
            Some((&text[..=found.get_match().start()], Some((address, name))))
        });
        let (head, target) = parts.unwrap_or((text, None));
        Instruction { head, target, relocations: Vec::new() }
    }

    /// `destination` names the code that it refers to, if it does.
    fn render(&self, destination: Option<String>) -> String {
        let relocated = self.relocations.iter().map(|(_, value)| *value).collect::<Vec<_>>();
        let name = destination.unwrap_or_else(|| match self.target {
            Some((_, name)) if relocated.is_empty() => name.to_owned(),
            _ => relocated.join(" "),
        });
        let head = self.head.split_whitespace().collect::<Vec<_>>().join(" ");
        // A target in a comment explains a displacement, which is an address in disguise.
        let displaced = head.strip_suffix(" #").and_then(|head| {
            let found = pattern!(r"(?:-?(?:0x)?[0-9a-f]+)?\(%rip\)").find(head)?;
            Some(format!("{}{name}(%rip){}", &head[..found.start()], &head[found.end()..]))
        });
        displaced.unwrap_or_else(|| match self.target {
            Some(_) => format!("{head} {name}"),
            None if name.is_empty() => head,
            None => format!("{head} # {name}"),
        })
    }

    fn is_padding(&self) -> bool {
        pattern!(r"^(?:(?:data16|cs)[ \t]+)*(?:nop|int3|xchgw?[ \t]+%ax, ?%ax)").is_match(self.head)
    }

    fn never_falls_through(&self) -> bool {
        let mut words = self.head.split_whitespace();
        let mnemonic = words.find(|word| !matches!(*word, "bnd" | "notrack" | "rep" | "repz"));
        matches!(mnemonic, Some("ret" | "retq" | "jmp" | "jmpq" | "ud2" | "hlt" | "b" | "br"))
    }
}
