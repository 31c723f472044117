//! Commands on another machine, through the system's `ssh`.
//!
//! The host's login shell reads each command, and may be any shell. So a command holds only fixed words
//! and a name in hexadecimal, and all that a user has typed travels on stdin.

use std::fs::File;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::error::{error, fail, refuse};
use oneknob_format::records::Digest;
use oneknob_harness::programs::own_executable;
use oneknob_runner::sys::relay::relay;

/// With which `ssh` says that the trouble is its own.
const LOST: i32 = 255;

/// A dead connection is given up after this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Connection<'a> {
    pub host: &'a str,
    /// From the home directory there.
    dir: String,
}

impl<'a> Connection<'a> {
    pub fn to(host: &'a str, token: Digest) -> Result<Connection<'a>> {
        // A user's ssh configuration may hand the name to a shell.
        let is_plain = |c: char| c.is_alphanumeric() || "._-@:/[]%+".contains(c);
        let mut parts = host.split(['@', '/']);
        if host.is_empty() || !host.chars().all(is_plain) || parts.any(|it| it.starts_with('-')) {
            refuse!(
                "`{host}` is not the name of a host";
                help: "write it like `server`, `me@server` or `ssh://me@server:2222`; other options belong in ~/.ssh/config"
            );
        }
        Ok(Connection { host, dir: format!(".cache/oneknob-reruns/{}", token.short()) })
    }

    /// Copies this very program there. Where that cannot run, the host's own oneknob stands in.
    pub fn install(&self) -> Result<()> {
        const UNFIT: i32 = 90;
        let (dir, version) = (&self.dir, env!("CARGO_PKG_VERSION"));
        let script = format!(
            "umask 077 && mkdir -p {dir} && cd {dir} && cat > oneknob && chmod +x oneknob || exit 3; \
             fits() {{ [ \"$(\"$1\" --version 2> /dev/null)\" = \"oneknob {version}\" ]; }}; \
             fits ./oneknob && exit; \
             for own in \"$(command -v oneknob)\" ~/.cargo/bin/oneknob ~/.local/bin/oneknob; do \
             fits \"$own\" && ln -sf \"$own\" oneknob && exit; done; exit {UNFIT}"
        );
        let code = self.run(&script, File::open(own_executable()?)?, None)?;
        if code != 0 {
            self.tidy();
        }
        match code {
            0 => Ok(()),
            UNFIT => refuse!(
                "this oneknob does not run on {}, which has another architecture or an older C library", self.host;
                help: "install oneknob {version} there, in ~/.cargo/bin, in ~/.local/bin or on the PATH of `ssh HOST COMMAND`"
            ),
            _ => fail!("cannot write ~/{dir} on {}", self.host),
        }
    }

    /// Has the oneknob there take one of its [steps](super::host), and returns its exit code.
    pub fn ask(&self, step: &str, stdin: impl Read + Send, stdout: Option<File>) -> Result<i32> {
        self.run(&format!("cd {} && exec ./oneknob remote {step}", self.dir), stdin, stdout)
    }

    /// Removes all that was sent or made there, if the host can be reached.
    pub fn tidy(&self) {
        let _ = self.run(&format!("rm -rf {}", self.dir), io::empty(), None);
    }

    fn run(&self, script: &str, mut stdin: impl Read + Send, stdout: Option<File>) -> Result<i32> {
        let mut ssh = Command::new("ssh");
        ssh.args(["-T", "-o", &format!("ServerAliveInterval={}", PATIENCE.as_secs() / 3)]);
        ssh.args(["--", self.host, &format!("sh -c 'cd; {script}'")]);
        ssh.stdin(Stdio::piped()).stdout(stdout.map_or_else(Stdio::null, Stdio::from));
        let spawned = ssh.stderr(Stdio::piped()).spawn();
        let mut child =
            spawned.context(error!("cannot start ssh"; help: "install OpenSSH's client"))?;
        let mut pipe = child.stdin.take().context("ssh has no stdin")?;
        let code = std::thread::scope(|scope| {
            // A host that has stopped reading says why in its exit code.
            scope.spawn(move || io::copy(&mut stdin, &mut pipe));
            relay(child, str::to_owned)
        });
        match code? {
            Some(code) if code != LOST => Ok(code),
            _ => fail!(
                "the connection to {} failed or was lost", self.host;
                help: "see that `ssh {} true` works", self.host
            ),
        }
    }
}
