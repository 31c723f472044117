//! `compare = "numeric"`: two files of numbers, streamed side by side. `docs/verify.md` has the rules.

mod binary;
pub mod npy;
mod tally;
#[cfg(test)]
mod tests;
mod tokens;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::PathBuf;

use anyhow::{Context, Result};
use oneknob_format::error::{Error, error};
use oneknob_format::records::{Dtype, Encoding};
use oneknob_format::text::count;

use binary::Elements;
pub use binary::Layout;
use tally::{Number, Tally};
use tokens::{Token, Tokens};

/// A file of numbers, and how to read it.
#[derive(Clone, Debug)]
pub struct Array {
    pub path: PathBuf,
    pub encoding: Encoding,
    /// The type and shape that [`Encoding::Buffer`] refers to.
    pub buffer: Option<(Dtype, Vec<u64>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparison {
    pub elements: u64,
    pub mismatches: u64,
    pub max_error: f64,
    /// The mismatch that lies furthest beyond its tolerance, in words.
    pub worst: Option<String>,
    /// Why the rule does not hold, if it does not.
    pub problem: Option<Error>,
}

/// What keeps two files from being compared.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    /// The fault of what the files hold, so a failed check.
    #[error(transparent)]
    Content(Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Only a file that cannot be read is an error. Whatever is wrong inside one is a `problem`.
pub fn compare(actual: &Array, expected: &Array, atol: f64, rtol: f64) -> Result<Comparison> {
    let paired = || -> Result<Comparison, Trouble> {
        let actual = Side::open(actual, "the output")?;
        let expected = Side::open(expected, "what is expected")?;
        pair(actual, expected, Tally::new(atol, rtol))
    };
    match paired() {
        Ok(comparison) => Ok(comparison),
        Err(Trouble::Content(why)) => Ok(Comparison { problem: Some(why), ..Default::default() }),
        Err(Trouble::Io(error)) => Err(error).with_context(|| {
            format!("cannot compare {} with {}", actual.path.display(), expected.path.display())
        }),
    }
}

/// How two files differ, if they have the same shape or words and some of their numbers are not equal.
pub fn differences(actual: &Array, expected: &Array) -> Result<Option<String>> {
    let Comparison { elements, mismatches, max_error, worst, .. } =
        compare(actual, expected, 0.0, 0.0)?;
    Ok(worst.map(|worst| {
        let size = if max_error > 0.0 {
            format!("the largest error is {max_error:.2e}, and ")
        } else {
            String::new()
        };
        format!("{mismatches} of {} differ; {size}the worst is {worst}", count(elements, "element"))
    }))
}

enum Side {
    Binary(Elements),
    Text(Tokens),
}

impl Side {
    fn open(array: &Array, name: &str) -> Result<Side, Trouble> {
        let mut file = File::open(&array.path)?;
        let encoding = match array.encoding {
            Encoding::Returned if npy::is_one(&file) => Encoding::Npy,
            other => other,
        };
        let layout = match (encoding, &array.buffer) {
            (Encoding::Text | Encoding::Returned, _) if is_binary(&file)? => {
                return Err(Trouble::Content(error!(
                    "{name} is not text, since it holds a NUL byte";
                    help: "name an array after its type, as in `.f32`, or save it as `.npy`"
                )));
            }
            (Encoding::Text | Encoding::Returned, _) => return Ok(Side::Text(Tokens::new(file))),
            (Encoding::Npy, _) => npy::read_header(&mut file),
            (Encoding::Raw(dtype), _) => Ok(Layout::raw(dtype, None)),
            (Encoding::Buffer, Some((dtype, shape))) => {
                Ok(Layout::raw(*dtype, Some(shape.clone())))
            }
            (Encoding::Buffer, None) => Err(Trouble::Content(
                error!("it has no element type"; help: "give the buffer a `dtype` and a `shape`"),
            )),
        };
        match layout.and_then(|layout| Elements::new(file, layout)) {
            Err(Trouble::Content(why)) => {
                Err(Trouble::Content(why.after(format!("{name} cannot be read as an array: "))))
            }
            other => other.map(Side::Binary),
        }
    }

    fn shape(&self) -> Option<&[u64]> {
        match self {
            Side::Binary(elements) => elements.shape(),
            Side::Text(_) => None,
        }
    }

    fn next_number(&mut self) -> io::Result<Option<Number>> {
        match self {
            Side::Binary(elements) => elements.next(),
            Side::Text(tokens) => loop {
                match tokens.next()? {
                    Some(Token::Number(number)) => return Ok(Some(number)),
                    Some(Token::Word(_)) => {}
                    None => return Ok(None),
                }
            },
        }
    }

    fn count_the_rest(&mut self) -> io::Result<u64> {
        let mut rest = 0;
        while self.next_number()?.is_some() {
            rest += 1;
        }
        Ok(rest)
    }
}

/// Read as text, an array would hold no numbers, and so pass with any that it really has.
fn is_binary(mut file: &File) -> io::Result<bool> {
    let mut start = Vec::new();
    file.take(4096).read_to_end(&mut start)?;
    file.rewind()?;
    Ok(start.contains(&0))
}

fn pair(mut actual: Side, mut expected: Side, mut tally: Tally) -> Result<Comparison, Trouble> {
    if let (Side::Text(actual), Side::Text(expected)) = (&mut actual, &mut expected) {
        return pair_texts(actual, expected, tally);
    }
    if let (Some(got), Some(wanted)) = (actual.shape(), expected.shape())
        && got != wanted
    {
        return Err(Trouble::Content(error!("the shape is {got:?}, expected {wanted:?}")));
    }
    loop {
        match (actual.next_number()?, expected.next_number()?) {
            (Some(got), Some(wanted)) => tally.add(got, wanted, None),
            (None, None) => return Ok(tally.finish(actual.shape().or(expected.shape()))),
            (got, wanted) => {
                let got = tally.elements() + u64::from(got.is_some()) + actual.count_the_rest()?;
                let wanted =
                    tally.elements() + u64::from(wanted.is_some()) + expected.count_the_rest()?;
                let got = count(got, "element");
                return Err(Trouble::Content(error!("the output has {got}, expected {wanted}")));
            }
        }
    }
}

fn pair_texts(
    actual: &mut Tokens,
    expected: &mut Tokens,
    mut tally: Tally,
) -> Result<Comparison, Trouble> {
    loop {
        match (actual.next()?, expected.next()?) {
            (Some(Token::Number(got)), Some(Token::Number(wanted))) => {
                tally.add(got, wanted, Some(actual.line()));
            }
            (Some(Token::Word(got)), Some(Token::Word(wanted))) if got == wanted => {}
            (None, None) => return Ok(tally.finish(None)),
            (got, wanted) => {
                let show = |token: Option<Token>| {
                    token.map_or("the end of the text".to_owned(), |token| format!("`{token}`"))
                };
                let (line, got, wanted) = (actual.line(), show(got), show(wanted));
                return Err(Trouble::Content(error!("line {line} has {got}, expected {wanted}")));
            }
        }
    }
}
