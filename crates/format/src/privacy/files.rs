//! Telling a file of credentials by its name, or by what it starts with.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::names::{is_among, names_secret, words};
use super::scan::has_secret;

const NAMES: &str = ".dockercfg .envrc .git-credentials .htpasswd .my.cnf .netrc .npmrc .pgpass \
                     .pypirc .s3cfg .vault-token _netrc id_dsa id_ecdsa id_ecdsa_sk id_ed25519 \
                     id_ed25519_sk id_rsa kaggle.json kubeconfig";
const EXTENSIONS: &str =
    "env jks kdbx key keystore keytab kubeconfig p12 p8 pfx ppk secret tfstate tfvars token";
/// Directories in which programs keep their keys.
const DIRECTORIES: &str = ".aws .azure .gnupg .kube .secrets .ssh";
/// Files of settings. Code is never judged by a word in it or in its name, since a build needs it.
const SETTINGS: &str = "bazelrc cfg cmake cnf conf csv ini json list local mk properties sh toml txt vars xml yaml yml";
const SHELLS: &str = "bash csh fish ps1 sh zsh";
const WORDS: &str = "accesskeys apikey credential credentials creds passwd password secret secrets";
/// Last parts of the names of files that show the form and hold nothing.
const SAMPLES: &str = "dist example pub sample template";

/// A longer file is data, which a study needs. Only a pack is searched for the secrets in that.
const LONGEST: u64 = 32 << 10;

/// Whether the regular file `path` under `root` looks as if it lets someone in.
pub fn looks_like_credential(root: &Path, path: &str) -> bool {
    let full = root.join(path);
    fs::symlink_metadata(&full).is_ok_and(|found| found.is_file())
        && judge(&path.to_ascii_lowercase(), || short_text(&full))
}

/// Whether the name alone says so, whatever it leads to.
pub fn is_named_like_credential(path: &Path) -> bool {
    judge(&path.to_string_lossy().to_ascii_lowercase(), || None)
}

/// `None` for anything but a short file of text.
pub fn short_text(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|found| found.is_file() && found.len() <= LONGEST)?;
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(LONGEST).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(crate::text::without_bom(&bytes));
    (!bytes.contains(&0)).then(|| text.into_owned())
}

/// `text` gives the contents of a short file of text.
fn judge(path: &str, text: impl FnOnce() -> Option<String>) -> bool {
    let (dirs, name) = path.rsplit_once('/').unwrap_or(("", path));
    // An editor's backup holds what its original did.
    let name = ["~", "#", ".bak", ".backup", ".old", ".orig", ".save", ".swp"]
        .iter()
        .fold(name.trim_start_matches('#'), |name, ending| {
            name.strip_suffix(ending).unwrap_or(name)
        });
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    if is_among(extension, SAMPLES) {
        return false;
    }
    if is_among(name, NAMES)
        || is_among(extension, EXTENSIONS)
        || [".env.", ".env-", ".env_"].iter().any(|start| name.starts_with(start))
        || dirs.split('/').any(|dir| is_among(dir, DIRECTORIES))
    {
        return true;
    }
    let Some(text) = text() else { return false };
    let has_key = |text: &str| {
        text.contains("-----BEGIN") && text.contains("PRIVATE KEY")
            || text.contains("AGE-SECRET-KEY-1")
    };
    if extension == "pem" {
        return has_key(&text) || !text.contains("-----BEGIN");
    }
    let is_settings = stem.is_empty() || extension.is_empty() || is_among(extension, SETTINGS);
    if !is_settings || text.starts_with("#!") {
        let is_shell = is_among(extension, SHELLS);
        let first = text.lines().next().unwrap_or_default();
        return first.starts_with(['-', 'A']) && has_key(first) || is_shell && has_secret(&text);
    }
    // A name such as `token_latency.csv` speaks of another kind of token.
    let is_named = words(name).iter().any(|word| is_among(word, WORDS))
        || [stem, name].iter().any(|it| words(it).last().is_some_and(|word| word == "token"));
    // `key.txt` may be a benchmark's data, but not if it holds a single word.
    let is_one_secret = text.split_whitespace().count() == 1
        && !text.contains(',')
        && names_secret(if stem.is_empty() { name } else { stem });
    is_named || is_one_secret || has_key(&text) || has_secret(&text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nmade up\n";

    #[test]
    fn credentials_are_known_by_name_or_by_contents() {
        for (path, text) in [
            (".env", ""),
            ("deploy/.env.production", ""),
            ("prod.env.bak", ""),
            ("tls/server.key", ""),
            ("home/.aws/config", ""),
            ("gha-creds-0123abcd.json", "{}"),
            (".cargo/credentials.toml", ""),
            ("tls/server.pem", KEY),
            ("deploy", KEY),
            ("deploy.2024", KEY),
            ("project-12ab.json", r#"{"private_key": "made-up-0123456789"}"#),
            (".cargo/config.toml", "[registry]\ntoken = 'Bearer madeup123'"),
            ("local.mk", "DEPLOY_TOKEN ?= madeup123"),
            ("login.sh", "#!/bin/sh\nexport API_TOKEN=madeup123"),
            ("me_accessKeys.csv", "Access key ID\nAKIAM4D3UP01X3Y5Z7Q9"),
            ("#.env#", ""),
            ("env.list", "API_KEY=madeup123"),
            ("api_key.txt", "madeup\n"),
            (".vault_pass", "madeup\n"),
            ("me.txt", "# public key: age1\nAGE-SECRET-KEY-1MADEUP"),
            ("setenv.fish", "set -gx API_TOKEN madeup123"),
            ("settings.xml", "<server><password>madeupwords</password></server>"),
            ("note.txt", "ghp_m4d3Up0aNd1w0rthLe55"),
            ("database.yml", "db:\n  password: madeupwords"),
            ("local.cmake", "set(API_TOKEN \"madeup123\")"),
            ("user.bazelrc", "build --remote_header=x-api-key=madeup123"),
            (".cargo/config.toml", "[http]\nproxy = 'me:madeup@example.invalid:3128'"),
            ("pip.conf", "index-url = https://me:madeup@example.invalid/"),
        ] {
            assert!(judge(path, || Some(text.to_owned())), "{path}");
        }
    }

    #[test]
    fn code_data_and_samples_are_no_credentials() {
        for (path, text) in [
            (".env.example", "API_TOKEN=madeup123"),
            (".env/lib/site.py", ""),
            (".cargo/config.toml", "[http]\nproxy = 'example.invalid:3128'"),
            ("key.txt", "apple\npear\n"),
            ("token_latency.csv", "n,ms\n"),
            ("id_rsa.pub", ""),
            ("src/token.rs", &*format!("const KEY: &str = \"\\\n{KEY}\";")),
            ("credentials.py", "password = 'madeup123'"),
            ("token.sh", "#!/bin/sh\ncurl -H \"token: $API_TOKEN\""),
            ("models.txt", "hf_Llama3_tokenizer_config"),
            ("cacert.pem", "-----BEGIN CERTIFICATE-----"),
            ("tokenizer.json", r#"{"eos_token": "<|endoftext|>", "max_token": 10000000}"#),
            ("rows.json", r#"[{"key": "user0001", "url": "https://me@example.invalid/"}]"#),
            ("study.toml", "pass_env = ['API_TOKEN2']\nurl = 'https://me:$PASSWORD@h/'"),
        ] {
            assert!(!judge(path, || Some(text.to_owned())), "{path}");
        }
    }
}
