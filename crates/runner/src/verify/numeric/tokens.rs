//! Text as a stream of numbers and other words.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use oneknob_format::records::{Digest, Hasher};
use oneknob_format::text::plain;

use super::tally::Number;

/// The rest of a longer word is only hashed, so that memory stays flat.
const LONGEST_NUMBER: usize = 1024;
const QUOTED_BYTES: usize = 60;

pub enum Token {
    Number(Number),
    Word(Word),
}

#[derive(PartialEq)]
pub struct Word {
    start: Vec<u8>,
    rest: Option<Digest>,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Token::Number(number) => number.fmt(f),
            Token::Word(Word { start, .. }) => {
                let quoted = String::from_utf8_lossy(&start[..start.len().min(QUOTED_BYTES)]);
                let more = if start.len() > QUOTED_BYTES { "..." } else { "" };
                write!(f, "{}{more}", plain(&quoted))
            }
        }
    }
}

pub struct Tokens {
    reader: BufReader<File>,
    line: u64,
    word: Vec<u8>,
}

impl Tokens {
    pub fn new(file: File) -> Tokens {
        Tokens { reader: BufReader::with_capacity(64 << 10, file), line: 1, word: Vec::new() }
    }

    /// The line of the latest token.
    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn next(&mut self) -> io::Result<Option<Token>> {
        loop {
            let Some(&byte) = self.reader.fill_buf()?.first() else { return Ok(None) };
            if in_word(byte) {
                return self.word().map(Some);
            }
            self.reader.consume(1);
            match byte {
                b'\n' => self.line += 1,
                b' ' | b'\t'..=b'\r' => {}
                _ => return Ok(Some(Token::Word(Word { start: vec![byte], rest: None }))),
            }
        }
    }

    fn word(&mut self) -> io::Result<Token> {
        self.word.clear();
        let mut rest: Option<Hasher> = None;
        loop {
            let bytes = self.reader.fill_buf()?;
            let length = bytes.iter().take_while(|&&byte| in_word(byte)).count();
            if length == 0 {
                break;
            }
            let room = LONGEST_NUMBER - self.word.len();
            let (kept, beyond) = bytes[..length].split_at(length.min(room));
            self.word.extend(kept);
            if !beyond.is_empty() {
                rest.get_or_insert_with(Hasher::new).update(beyond);
            }
            self.reader.consume(length);
        }
        let rest = rest.map(|hasher| hasher.finish().sha256);
        Ok(match number(&self.word) {
            Some(number) if rest.is_none() => Token::Number(number),
            _ => Token::Word(Word { start: self.word.clone(), rest }),
        })
    }
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'+' | b'-' | 128..)
}

fn number(word: &[u8]) -> Option<Number> {
    let word = std::str::from_utf8(word).ok()?;
    word.parse().map(Number::Integer).or_else(|_| word.parse().map(Number::Double)).ok()
}
