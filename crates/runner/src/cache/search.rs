//! Looking for a needle in a stream, across the seams between its pieces too.

use memchr::memmem::Finder;

pub struct Search<'a> {
    needle: &'a Finder<'a>,
    seam: Vec<u8>,
    pub found: bool,
}

impl<'a> Search<'a> {
    pub fn new(needle: &'a Finder<'a>) -> Search<'a> {
        Search { needle, seam: Vec::new(), found: false }
    }

    pub fn feed(&mut self, piece: &[u8]) {
        let reach = self.needle.needle().len();
        self.seam.extend_from_slice(&piece[..piece.len().min(reach)]);
        self.found =
            self.found || self.needle.find(&self.seam).or(self.needle.find(piece)).is_some();
        if piece.len() > reach {
            self.seam = piece[piece.len() - reach..].to_vec();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_needle_is_found_wherever_the_stream_is_cut() {
        let needle = Finder::new("/a/path");
        for size in 1..30 {
            for (text, expected) in [("some text /a/path and more", true), ("/a/pa text th", false)]
            {
                let mut search = Search::new(&needle);
                text.as_bytes().chunks(size).for_each(|piece| search.feed(piece));
                assert_eq!(search.found, expected, "{text} in pieces of {size}");
            }
        }
    }
}
