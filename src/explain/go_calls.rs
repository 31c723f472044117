//! Finding the caller that frame pointers pass over in a Go program.
//!
//! perf cannot unwind Go by its tables, so it follows frame pointers. A function that calls nothing,
//! such as `runtime.memmove`, may set up no frame, and the chain then goes from it to its caller's
//! caller. The call instruction there shows which function lies between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::go_inlining::Inlining;

/// x86-64's direct call, which a distance of four bytes follows.
const CALL: u8 = 0xe8;
const CALL_BYTES: usize = 5;
/// `push rbp; mov rbp, rsp`, which comes after the check of the stack's size.
const SET_UP_FRAME: [u8; 4] = [0x55, 0x48, 0x89, 0xe5];
const LONGEST_PROLOGUE: usize = 64;

/// The machine code of a program. Every position is an offset in its file, as perf prints them.
pub struct Code {
    bytes: Vec<u8>,
    /// By start, each function's symbol and its end.
    functions: BTreeMap<usize, (String, usize)>,
    inlining: Option<Inlining>,
}

impl Code {
    /// `None` unless the file is a program for x86-64.
    pub fn read(path: &str, names_inlined: bool) -> Option<Code> {
        let bytes = fs::read(path).ok()?;
        let file = object::File::parse(&*bytes).ok();
        let file = file.filter(|file| file.architecture() == Architecture::X86_64)?;
        let start = |symbol: &object::Symbol| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let inside = symbol.address().checked_sub(section.address())?;
            Some(inside.checked_add(section.file_range()?.0)? as usize)
        };
        let function = |symbol: object::Symbol| {
            let end = start(&symbol)?.checked_add(symbol.size() as usize)?;
            Some((start(&symbol)?, (symbol.name().ok()?.to_owned(), end)))
        };
        let symbols = file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
        let functions = symbols.filter_map(function).collect();
        let tables = ["runtime.text", "runtime.pclntab", "go:func.*"];
        let inlining = match tables.map(|name| start(&file.symbol_by_name(name)?)) {
            [Some(text), Some(header), Some(data)] if names_inlined => {
                Some(Inlining { text, header, data })
            }
            _ => None,
        };
        Some(Code { bytes, functions, inlining })
    }

    /// The functions that are inlined at an instruction, the innermost first.
    pub fn inlined_at(&self, position: usize) -> Vec<&str> {
        self.inlining.map(|it| it.at(&self.bytes, position)).unwrap_or_default()
    }

    /// The callers that lie between a sample at `sampled` and the return address `site` at which its
    /// chain goes on, or `None` if that cannot be told. `called` holds a position in each function
    /// that any chain has right before that address.
    pub fn between(
        &self,
        sampled: usize,
        site: usize,
        called: &BTreeSet<usize>,
    ) -> Option<Vec<&str>> {
        let leaf = self.start_of(sampled)?;
        match self.target_before(site) {
            Some(target) if target == leaf => return Some(Vec::new()),
            Some(target) => return Some(self.frames_of(target, leaf)),
            None if self.sets_up_frame(leaf) => return Some(Vec::new()),
            None => {}
        }
        // The call is through a pointer, so only other samples tell where it leads.
        let callees = BTreeSet::from_iter(called.iter().filter_map(|it| self.start_of(*it)));
        let callers = callees.into_iter().filter(|it| self.calls(*it, leaf).next().is_some());
        match Vec::from_iter(callers)[..] {
            [] => Some(Vec::new()),
            [only] => Some(self.frames_of(only, leaf)),
            _ => None,
        }
    }

    /// `caller`, after the inlined functions in which all its calls of `callee` lie.
    fn frames_of(&self, caller: usize, callee: usize) -> Vec<&str> {
        let chains = self.calls(caller, callee).map(|site| self.inlined_at(site - 1));
        let shared = chains.reduce(|mut shared, other| {
            let alike =
                shared.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count();
            shared.split_off(shared.len() - alike)
        });
        shared.into_iter().flatten().chain([&*self.functions[&caller].0]).collect()
    }

    fn start_of(&self, position: usize) -> Option<usize> {
        let (start, (_, end)) = self.functions.range(..=position).next_back()?;
        (position < *end).then_some(*start)
    }

    fn body(&self, start: usize) -> &[u8] {
        self.bytes.get(start..self.functions[&start].1).unwrap_or_default()
    }

    /// The function that is called by a direct call which ends at `site`.
    fn target_before(&self, site: usize) -> Option<usize> {
        let call = self.bytes.get(site.checked_sub(CALL_BYTES)?..site)?;
        let distance = i32::from_le_bytes(call.strip_prefix(&[CALL])?.try_into().ok()?);
        site.checked_add_signed(distance as isize).filter(|it| self.functions.contains_key(it))
    }

    fn sets_up_frame(&self, start: usize) -> bool {
        self.body(start).windows(4).take(LONGEST_PROLOGUE).any(|bytes| bytes == SET_UP_FRAME)
    }

    /// The return address of each direct call of `callee` in `caller`.
    fn calls(&self, caller: usize, callee: usize) -> impl Iterator<Item = usize> {
        let sites = caller + CALL_BYTES..=caller + self.body(caller).len();
        sites.filter(move |site| self.target_before(*site) == Some(callee))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COPY: usize = 0;
    const FORMAT: usize = 16;
    const PARSE: usize = 32;
    const RUN: usize = 48;
    /// The return addresses in `run`: from its call of `format`, and from one through a pointer.
    const DIRECT: usize = RUN + 9;
    const INDIRECT: usize = RUN + 11;

    /// `copy` has no frame, and `format` and `parse` call it.
    fn code() -> Code {
        let mut bytes = vec![0xc3; 64];
        for (start, callee) in [(FORMAT, COPY), (PARSE, COPY), (RUN, FORMAT)] {
            let distance = (callee as i32 - (start as i32 + 9)).to_le_bytes();
            let body = [&SET_UP_FRAME[..], &[CALL], &distance, &[0xff, 0xd0]].concat();
            bytes[start..start + body.len()].copy_from_slice(&body);
        }
        let names = [(COPY, "copy"), (FORMAT, "format"), (PARSE, "parse"), (RUN, "run")];
        Code {
            bytes,
            functions: names.map(|(at, name)| (at, (name.into(), at + 16))).into(),
            inlining: None,
        }
    }

    #[test]
    fn a_direct_call_names_the_function_that_was_passed_over() {
        let (code, none) = (code(), BTreeSet::new());
        assert_eq!(code.between(COPY + 1, DIRECT, &none), Some(vec!["format"]));
        assert_eq!(code.between(FORMAT + 5, DIRECT, &none), Some(vec![]));
        assert_eq!(code.between(99, DIRECT, &none), None);
    }

    #[test]
    fn a_call_through_a_pointer_is_settled_by_what_else_was_seen_there() {
        let code = code();
        let between =
            |at, seen: &[usize]| code.between(at, INDIRECT, &seen.iter().copied().collect());
        assert_eq!(between(COPY, &[COPY]), Some(vec![]));
        assert_eq!(between(COPY, &[COPY, PARSE + 2, PARSE + 9]), Some(vec!["parse"]));
        assert_eq!(between(COPY, &[COPY, PARSE, FORMAT]), None);
        assert_eq!(between(FORMAT, &[FORMAT, RUN]), Some(vec![]));
    }
}
