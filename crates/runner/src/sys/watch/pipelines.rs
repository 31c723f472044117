//! Seeing which commands of a shell's pipelines fail before a `|`, in any script that is started.
//!
//! A head is a child of a shell whose stdout is a pipe that the shell does not have as its own, and
//! that some process has as its stdin. Its exit code shows when it calls `exit_group`. One that a
//! signal ends makes no such call, and counts only if it was gone before its reader had done,
//! since the signal is otherwise SIGPIPE.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use super::FailedHead;

const SHELLS: [&str; 6] = ["ash", "bash", "busybox", "dash", "sh", "zsh"];

/// The inode of a pipe.
type Pipe = u64;

struct Head {
    pipe: Pipe,
    words: Vec<String>,
    exit_code: Option<i32>,
    /// It no longer had the pipe open when a reader last let go of it.
    left_first: bool,
}

#[derive(Default)]
pub struct Pipelines {
    /// By process id.
    heads: BTreeMap<u32, Head>,
    read: HashSet<Pipe>,
}

impl Pipelines {
    /// A thread is about to start `program`.
    pub fn note_start(&mut self, thread: u32, program: &Path) {
        self.read.extend(pipe_at(thread, 0));
        if let Some(head) = self.head(thread) {
            head.words = vec![program.to_string_lossy().into_owned()];
        }
    }

    /// A thread is about to open `path`, which is how a command reads from `<(...)`.
    pub fn note_open(&mut self, thread: u32, path: &Path) {
        let descriptor = path.strip_prefix("/dev/fd").ok().and_then(|it| it.to_str()?.parse().ok());
        self.read.extend(descriptor.and_then(|descriptor| pipe_at(thread, descriptor)));
    }

    /// A thread is about to close its stdin.
    pub fn note_end_of_reading(&mut self, thread: u32) {
        let Some(pipe) = pipe_at(thread, 0) else { return };
        self.read.insert(pipe);
        for (process, head) in self.heads.iter_mut().filter(|(_, head)| head.pipe == pipe) {
            head.left_first = pipe_at(*process, 1) != Some(pipe);
        }
    }

    /// A thread is about to end its process.
    pub fn note_exit(&mut self, thread: u32, code: i32) {
        self.note_end_of_reading(thread);
        if let Some(head) = self.head(thread) {
            let words = fs::read(format!("/proc/{thread}/cmdline")).unwrap_or_default();
            let words = String::from_utf8_lossy(&words);
            head.words = words.split_terminator('\0').map(str::to_owned).collect();
            head.exit_code = Some(code);
        }
    }

    pub fn failures(self) -> Vec<FailedHead> {
        let heads = self.heads.into_values().filter(|head| self.read.contains(&head.pipe));
        let failed = heads.filter(|head| head.exit_code.map_or(head.left_first, |code| code != 0));
        failed.map(|Head { words, exit_code, .. }| FailedHead { words, exit_code }).collect()
    }

    /// The thread's process, if that is a head. A head may close its stdout before it exits.
    fn head(&mut self, thread: u32) -> Option<&mut Head> {
        let status = fs::read_to_string(format!("/proc/{thread}/status")).ok()?;
        let field = |name: &str| -> Option<u32> {
            status.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
        };
        let (process, parent) = (field("Tgid:")?, field("PPid:")?);
        if let Some(pipe) = pipe_at(thread, 1)
            && pipe_at(parent, 1) != Some(pipe)
            && is_shell(parent)
        {
            let head = Head { pipe, words: Vec::new(), exit_code: None, left_first: false };
            self.heads.entry(process).or_insert(head);
        }
        self.heads.get_mut(&process)
    }
}

fn pipe_at(thread: u32, descriptor: u32) -> Option<Pipe> {
    let file = fs::metadata(format!("/proc/{thread}/fd/{descriptor}")).ok()?;
    file.file_type().is_fifo().then(|| file.ino())
}

fn is_shell(process: u32) -> bool {
    fs::read_link(format!("/proc/{process}/exe"))
        .is_ok_and(|program| SHELLS.iter().any(|shell| program.ends_with(shell)))
}
