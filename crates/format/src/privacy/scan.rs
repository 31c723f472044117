//! Searching files for the values that are known to be secret.

use std::io::{self, Read};

use memchr::memmem::Finder;

use super::secrets;

const PIECE: u64 = 256 << 10;

/// The secrets to look for, each with the words that tell the user which it is.
pub struct Scanner(Vec<(Finder<'static>, String)>);

impl Scanner {
    /// For all that this process knows. Nothing if it knows no secret.
    pub fn of_known() -> Option<Scanner> {
        Some(Scanner::of(secrets::certain())).filter(|scanner| !scanner.0.is_empty())
    }

    fn of(secrets: Vec<(String, String)>) -> Scanner {
        let finder = |(text, words): (String, String)| (Finder::new(&text).into_owned(), words);
        Scanner(secrets.into_iter().map(finder).collect())
    }

    /// Which secret a file holds, if any.
    pub fn find(&self, mut file: impl Read) -> io::Result<Option<&str>> {
        let longest = self.0.iter().map(|(finder, _)| finder.needle().len()).max().unwrap_or(0);
        let mut window = Vec::new();
        while file.by_ref().take(PIECE).read_to_end(&mut window)? > 0 {
            if let Some((_, words)) = self.0.iter().find(|it| it.0.find(&window).is_some()) {
                return Ok(Some(words));
            }
            window.drain(..window.len().saturating_sub(longest));
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_across_the_end_of_a_piece() {
        let scanner = Scanner::of(vec![("made-up".into(), "it".into())]);
        for before in PIECE as usize - 8..=PIECE as usize {
            let found = |end: &str| scanner.find(("x".repeat(before) + end).as_bytes()).unwrap();
            assert_eq!([found("made-up"), found("made-u")], [Some("it"), None], "{before}");
        }
    }
}
