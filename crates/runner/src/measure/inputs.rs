//! Input that only the first visit would get.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use oneknob_format::error::{Error, error};
use oneknob_format::records::{Caution, WarningKind};

use crate::exec::command_runner::{texts_of, words_in};
use crate::sys::launcher::Process;

/// Whether this names a standard stream, which is another in each process.
fn is_standard(path: &Path) -> bool {
    let dirs = ["/dev/fd", "/proc/self/fd"];
    ["/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().any(|it| path == Path::new(it))
        || dirs.iter().any(|dir| ["0", "1", "2"].iter().any(|n| path == Path::new(dir).join(n)))
}

/// Says what is wrong with a `stdin` that cannot be read from its start again.
pub fn read_only_once(stdin: &Path) -> Option<Error> {
    let kind = fs::metadata(stdin).ok()?.file_type();
    let is_terminal = ["/dev/tty", "/dev/pts"].iter().any(|it| stdin.starts_with(it));
    (kind.is_fifo() || kind.is_socket() || is_terminal || is_standard(stdin)).then(|| {
        error!(
            "could not start: its `stdin` {} is a pipe or a stream, which can be read only once",
            stdin.display();
            help: "save the input in a file, and name that, so that every run gets all of it"
        )
    })
}

/// A pipe among a command's words, as `<(...)` gives one. It may be there to be written to.
pub fn pipe_named(process: &Process) -> Option<Caution> {
    let is_pipe = |path: &Path| {
        !is_standard(path) && fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo())
    };
    let word = words_in(&texts_of(process)).find(|word| is_pipe(&process.cwd.join(word)))?;
    let message = format!(
        "names the pipe {word}, which can be read only once; if it is input, save it in a file"
    );
    Some(Caution::new(WarningKind::Pipe, message))
}
