//! Finding the commands of a script that stand before a `|`, whose exit codes the shell drops.

use std::ops::Range;

/// Follows one list of commands as it is lexed. Positions count the script's characters.
#[derive(Default)]
pub struct Pipes {
    /// Where the present command began.
    start: Option<usize>,
    /// The same for each compound command around it.
    around: Vec<Option<usize>>,
}

impl Pipes {
    /// A word or a redirection, which begins a command unless one has begun.
    pub fn part(&mut self, at: usize) {
        self.start.get_or_insert(at);
    }

    /// A word where the shell would take a reserved one.
    pub fn keyword(&mut self, word: &str) {
        match word {
            "{" | "if" | "while" | "until" | "for" | "case" => self.enter(),
            "!" | "then" | "elif" | "else" | "do" => self.end(),
            "}" | "fi" | "done" | "esac" => self.leave(),
            _ => {}
        }
    }

    pub fn enter(&mut self) {
        self.around.push(self.start.take());
    }

    pub fn leave(&mut self) {
        self.start = self.around.pop().flatten();
    }

    pub fn end(&mut self) {
        self.start = None;
    }

    /// The command that the `|` at this position ends.
    pub fn head(&mut self, at: usize) -> Option<Range<usize>> {
        Some(self.start.take()?..at)
    }
}
