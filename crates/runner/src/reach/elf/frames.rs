//! What an ELF object tells an unwinder of its functions. Exceptions and backtraces run on it.

use std::collections::HashMap;

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol, Relocation, RelocationTarget, SectionIndex};

/// The record of one function in `.eh_frame`.
pub struct Frame<'a> {
    /// How to find its caller's registers.
    pub rules: &'a [u8],
    /// They lead to its table of `catch` clauses and destructors.
    pub handlers: Vec<Relocation>,
}

/// By the section of their function. A record refers first to that, and then to its handlers.
pub fn frames<'a>(file: &object::File<'a>) -> Result<HashMap<SectionIndex, Vec<Frame<'a>>>> {
    let mut frames: HashMap<_, Vec<_>> = HashMap::new();
    for section in file.sections().filter(|it| it.name() == Ok(".eh_frame")) {
        let (bytes, mut relocations) = (section.data()?, section.relocations().peekable());
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
        let mut start = 0;
        while let Some((length, parent)) = word(start).filter(|it| *it > 0).zip(word(start + 4)) {
            let end = start + 4 + length;
            let padded = bytes.get(start + 8..end).context("a frame is cut short")?;
            let rules =
                &padded[..padded.iter().rposition(|byte| *byte != 0).map_or(0, |at| at + 1)];
            start = end;
            let mut own = std::iter::from_fn(|| relocations.next_if(|it| (it.0 as usize) < end));
            let (first, handlers) = (own.next(), Vec::from_iter(own.map(|it| it.1)));
            if let Some(RelocationTarget::Symbol(symbol)) =
                first.filter(|_| parent != 0).map(|it| it.1.target())
            {
                let function = file.symbol_by_index(symbol)?.section_index();
                let function = function.context("a frame has no function")?;
                frames.entry(function).or_default().push(Frame { rules, handlers });
            }
        }
    }
    Ok(frames)
}
