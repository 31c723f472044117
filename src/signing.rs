//! Signing a cohort's provenance or a search's record, and checking that signature, both by `ssh-keygen -Y`.

use std::fs;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, signature_of};
use oneknob_format::error::refuse;
use oneknob_runner::sys::replace::Draft;
use oneknob_runner::sys::signals;

/// Keeps a signature that was made for something else from counting here, and the reverse.
const NAMESPACE: &str = "oneknob";

/// Writes the signature of the file `signed`, in place of any earlier one.
pub fn sign(cohort: &Cohort, signed: &str, key: &Path) -> Result<()> {
    let signature = &signature_of(signed);
    readable(key, "name a private key, such as ~/.ssh/id_ed25519")?;
    let mut keygen = keygen("sign");
    keygen.args(["-q", "-n", NAMESPACE, "-f"]).arg(key);
    // With a file on its stdin and a display, ssh-keygen would ask for a passphrase through
    // ssh-askpass, which need not be installed.
    if io::stdin().is_terminal() && std::env::var_os("SSH_ASKPASS_REQUIRE").is_none() {
        keygen.env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
    }
    let ended = run(keygen.stdin(cohort.open_file(signed)?))?;
    if !ended.status.success() {
        refuse!(
            "cannot sign with {}: {}", key.display(), complaint(&ended);
            help: "name a private key that only you may read, or a public key whose private half \
                   is in ssh-agent; signing needs OpenSSH 8.2 or later"
        );
    }
    let write = || {
        let draft = Draft::within(cohort.root())?;
        draft.file().write_all(&ended.stdout)?;
        draft.replace(&cohort.path(signature))
    };
    write().with_context(|| format!("cannot write {}", cohort.path(signature).display()))?;
    Ok(())
}

/// Who in the allowed-signers file has signed the file `signed`, or why nobody has.
pub fn signer(cohort: &Cohort, signed: &str, signers: &Path) -> Result<Result<String, String>> {
    let signature = &signature_of(signed);
    const FORM: &str = "give a file with lines such as `me@example.org ssh-ed25519 AAAA...`";
    let listed = readable(signers, FORM)?;
    if cohort.open_file(signature).is_err() {
        return Ok(Err(format!("it is not signed: it has no {signature}")));
    }
    // It is read more than once, which a pipe would not allow.
    let _tidying = signals::tidying()?;
    let mut allowed = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    allowed.write_all(oneknob_format::text::without_bom(&listed))?;
    let with_signature = |action| {
        let mut keygen = keygen(action);
        keygen.arg("-s").arg(cohort.path(signature));
        cohort.open_file(signed).map(|file| _ = keygen.stdin(file)).map(|()| keygen)
    };
    let Ok(mut alone) = with_signature("check-novalidate") else {
        return Ok(Err(format!("{signature} has no {signed} to vouch for")));
    };
    let checked = run(alone.args(["-n", NAMESPACE]))?;
    if !checked.status.success() {
        return Ok(Err(format!(
            "{signature} is no signature of this {signed}, so one of them was altered: {}",
            complaint(&checked)
        )));
    }
    let found = run(with_signature("find-principals")?.arg("-f").arg(allowed.path()))?;
    let mut refusal = None;
    for principal in String::from_utf8_lossy(&found.stdout).lines() {
        let mut verify = with_signature("verify")?;
        let verified =
            run(verify.args(["-n", NAMESPACE, "-I", principal, "-f"]).arg(allowed.path()))?;
        if verified.status.success() {
            return Ok(Ok(principal.to_owned()));
        }
        refusal = Some(format!("does not let {principal} sign in the namespace `{NAMESPACE}`"));
    }
    let told = String::from_utf8_lossy(&checked.stdout);
    let key = told.split_once(" with ").map_or("key", |(_, key)| key.trim());
    let refusal = refusal.unwrap_or_else(|| format!("does not allow that key; {FORM}"));
    Ok(Err(format!("it was signed with the {key}, and {} {refusal}", signers.display())))
}

fn readable(path: &Path, help: &str) -> Result<Vec<u8>> {
    match fs::read(path) {
        Ok(bytes) => Ok(bytes),
        Err(error) => refuse!("cannot read {}: {error}", path.display(); help: "{help}"),
    }
}

fn keygen(action: &str) -> Command {
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-Y", action]).stdout(Stdio::piped()).stderr(Stdio::piped());
    keygen
}

fn run(keygen: &mut Command) -> Result<Output> {
    match keygen.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => refuse!(
            "signatures need `ssh-keygen`, which is not on PATH";
            help: "install OpenSSH's client, as by `apt install openssh-client`"
        ),
        ended => {
            // Ctrl-C reaches ssh-keygen too, whose death then says nothing of the signature.
            signals::check()?;
            ended.context("cannot start ssh-keygen")
        }
    }
}

fn complaint(ended: &Output) -> String {
    let said = String::from_utf8_lossy(&ended.stderr);
    let last = said.lines().map(str::trim).rfind(|line| !line.is_empty());
    last.unwrap_or("ssh-keygen gave no reason").to_owned()
}
