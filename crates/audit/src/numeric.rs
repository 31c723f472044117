//! The audit's own numeric comparison, streamed from disk by the rules in `docs/verify.md`.

use std::io::{BufReader, Bytes, Read};
use std::iter::Peekable;
use std::ops::Range;

use oneknob_format::records::{BufferSeen, Digest, Encoding};

use super::arrays::Cells;
use super::contents::{Contents, Item};
use super::findings::{Checked, demand, wrong};
use super::tally::{Question, Tally};
use crate::tally::{Array, Number};

const LONGEST_NUMBER: usize = 1024;

/// A file of numbers.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub item: Item<'a>,
    pub encoding: Encoding,
    /// What the visit saw of the buffer, if it is one.
    pub buffer: Option<&'a BufferSeen>,
}

impl Operand<'_> {
    /// `None` for text.
    pub fn array(&self, contents: &Contents) -> Checked<Option<Array>> {
        Ok(match self.encoding {
            Encoding::Returned if contents.read(self.item, 0, 6)? == b"\x93NUMPY" => {
                Some(Array::npy(contents, self.item)?)
            }
            Encoding::Text | Encoding::Returned => {
                demand!(!contents.read(self.item, 0, 4096)?.contains(&0), "it is not text");
                None
            }
            Encoding::Raw(dtype) => Some(Array::raw(dtype, None)),
            Encoding::Npy => Some(Array::npy(contents, self.item)?),
            Encoding::Buffer => Some(self.typed().ok_or_else(|| wrong!("it has no element type"))?),
        })
    }

    fn typed(&self) -> Option<Array> {
        let buffer = self.buffer?;
        Some(Array::raw(buffer.dtype?, Some(buffer.shape.clone()?)))
    }
}

/// `tolerances` are `atol` and `rtol`. Two sides that cannot be paired are an error.
pub fn compare(contents: &Contents, sides: [Operand; 2], tolerances: [f64; 2]) -> Checked<Tally> {
    let question = Question {
        operands: sides.map(|side| (side.item.blob.sha256, side.encoding, side.typed())),
        tolerances: tolerances.map(f64::to_bits),
    };
    contents.tallies.get(question, || {
        let arrays = [sides[0].array(contents)?, sides[1].array(contents)?];
        let open = |side: usize| -> Checked<Stream> {
            Ok(match &arrays[side] {
                Some(array) => Stream::Cells(Cells::new(contents, sides[side].item, array)?),
                None => Stream::Text(Tokens::new(contents.open(sides[side].item, 0)?)),
            })
        };
        let (actual, expected) = (open(0)?, open(1)?);
        if let [Some(Array { shape: Some(got), .. }), Some(Array { shape: Some(wanted), .. })] =
            &arrays
        {
            demand!(got == wanted, Length => "its shape is {got:?}, expected {wanted:?}");
        }
        pair(actual, expected, tolerances)
    })
}

fn pair(mut actual: Stream, mut expected: Stream, tolerances: [f64; 2]) -> Checked<Tally> {
    if let (Stream::Cells(actual), Stream::Cells(expected)) = (&actual, &expected) {
        let (got, wanted) = (actual.elements, expected.elements);
        demand!(got == wanted, Length => "it has {got} elements, expected {wanted}");
    }
    let words = matches!((&actual, &expected), (Stream::Text(_), Stream::Text(_)));
    let mut tally = Tally::default();
    loop {
        let seen = tally.elements;
        match (actual.next(words)?, expected.next(words)?) {
            (Some(Token::Number(got)), Some(Token::Number(wanted))) => {
                tally.add(got, wanted, tolerances);
            }
            (Some(got), Some(wanted)) => {
                demand!(got == wanted, "its words differ from those expected after {seen} numbers");
            }
            (None, None) => return Ok(tally),
            (None, _) => return Err(wrong!(Length => "it ends early, after {seen} numbers")),
            (_, None) => return Err(wrong!(Length => "it goes on after all {seen} numbers")),
        }
    }
}

/// The last number of a text, and where it stands.
pub fn last_number(contents: &Contents, item: Item) -> Checked<Option<(Number, Range<u64>)>> {
    let (mut tokens, mut last) = (Tokens::new(contents.open(item, 0)?), None);
    while let Some(token) = tokens.next()? {
        if let Token::Number(number) = token {
            last = Some((number, tokens.span.clone()));
        }
    }
    Ok(last)
}

enum Stream<'c> {
    Cells(Cells<'c>),
    Text(Tokens<'c>),
}

impl Stream<'_> {
    fn next(&mut self, words: bool) -> Checked<Option<Token>> {
        match self {
            Stream::Cells(cells) => Ok(cells.next()?.map(Token::Number)),
            Stream::Text(tokens) => loop {
                match tokens.next()? {
                    Some(Token::Word(_)) if !words => {}
                    token => return Ok(token),
                }
            },
        }
    }
}

#[derive(PartialEq)]
enum Token {
    Number(Number),
    Word(Vec<u8>),
}

struct Tokens<'c> {
    bytes: Peekable<Bytes<BufReader<Box<dyn Read + 'c>>>>,
    /// Of the latest token.
    span: Range<u64>,
    word: Vec<u8>,
}

impl<'c> Tokens<'c> {
    fn new(reader: Box<dyn Read + 'c>) -> Self {
        let bytes = BufReader::with_capacity(1 << 16, reader).bytes().peekable();
        Tokens { bytes, span: 0..0, word: Vec::new() }
    }

    fn next(&mut self) -> Checked<Option<Token>> {
        let joins =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"_.+-".contains(byte) || *byte > 127;
        let first = loop {
            let Some(byte) = self.bytes.next().transpose()? else { return Ok(None) };
            self.span = self.span.end..self.span.end + 1;
            if !b" \t\n\x0b\x0c\r".contains(&byte) {
                break byte;
            }
        };
        self.word.clear();
        self.word.push(first);
        let continues =
            |next: &std::io::Result<u8>| joins(&first) && next.as_ref().is_ok_and(joins);
        while let Some(byte) = self.bytes.next_if(continues) {
            self.span.end += 1;
            self.word.push(byte?);
            if self.word.len() > LONGEST_NUMBER {
                // Folding keeps memory flat, and the mark keeps it from passing for anything else.
                self.word = [&b"#"[..], &Digest::of(&self.word).0].concat();
            }
        }
        let number = str::from_utf8(&self.word).ok().and_then(|word| {
            word.parse().map(Number::Whole).ok().or_else(|| word.parse().map(Number::Real).ok())
        });
        Ok(Some(number.map_or_else(|| Token::Word(self.word.clone()), Token::Number)))
    }
}
