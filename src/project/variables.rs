//! The caller's variables that a project's builds and benchmarks get.
//!
//! Every passed variable is part of a build's key in the cache, so the whole environment would make
//! each new shell and each CI job build again.

use std::collections::BTreeSet;

use oneknob_format::privacy::assigned::assigned_secrets;
use oneknob_format::privacy::names::may_hold_secret;
use oneknob_format::privacy::urls::{has_password, with_scheme};
use oneknob_harness::Toolchain;

use super::Project;

/// Names with spaces between them. One that ends in `*` stands for all that start so.
struct Group {
    /// Listed even where they are not set, for anyone else who runs the manifest.
    usual: &'static str,
    others: &'static str,
}

const COMPILERS: Group = Group {
    usual: "CC CFLAGS",
    others: "AR CXX CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH \
             CMAKE_* PKG_CONFIG_* SDKROOT NIX_CFLAGS* NIX_LDFLAGS* NIX_CC* NIX_BINTOOLS* \
             SSL_CERT_* HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy",
};
const RUST: Group =
    Group { usual: "CARGO_HOME RUSTFLAGS RUSTUP_HOME", others: "CARGO_* RUSTC* RUSTUP_* RAYON_*" };
const GO: Group = Group { usual: "GOFLAGS GOPATH", others: "GO* CGO_*" };
const PYTHON: Group =
    Group { usual: "", others: "PYTHONPATH VIRTUAL_ENV CONDA_PREFIX PYENV_VERSION" };
const MAVEN: Group = Group { usual: "", others: "MAVEN_* JAVA_TOOL_OPTIONS" };
const NODE: Group =
    Group { usual: "", others: "NODE_* NPM_CONFIG_* npm_config_* PNPM_* YARN_* COREPACK_*" };
const ALWAYS: Group =
    Group { usual: "", others: "LD_LIBRARY_PATH JAVA_HOME OMP_* XDG_CACHE_HOME XDG_CONFIG_HOME" };

/// They would send a build into the user's own directories.
const REDIRECTING: [&str; 5] =
    ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR", "GOBIN", "GOWORK"];

impl Group {
    fn has(&self, name: &str) -> bool {
        let matches =
            |it: &str| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start));
        // Go's own have no underscore, unlike GOOGLE_APPLICATION_CREDENTIALS.
        let is_namesake = name.starts_with("GO") && name.contains('_');
        [self.usual, self.others].iter().flat_map(|names| names.split_whitespace()).any(matches)
            && !REDIRECTING.contains(&name)
            && !is_namesake
    }
}

impl Project {
    pub(super) fn passed_variables(&self) -> Vec<String> {
        let mut names = self.wanted_variables();
        names.retain(|name| !is_secret(name));
        names.extend(self.flags.pass_env.iter().cloned());
        names.into_iter().collect()
    }

    /// Tells which variables would be passed if they were no secrets.
    pub fn withheld_variables(&self) -> Option<String> {
        let is_asked = |name: &String| self.flags.pass_env.iter().any(|it| it == name || it == "*");
        let mut names = self.wanted_variables();
        names.retain(|name| is_secret(name) && !is_asked(name));
        let (first, all) = (names.first()?, Vec::from_iter(names.iter().cloned()).join(", "));
        Some(format!(
            "Not passing on what may be secret: {all}. If the build needs one, give --pass-env {first}"
        ))
    }

    fn wanted_variables(&self) -> BTreeSet<String> {
        let own = match self.toolchain() {
            Some(Toolchain::Cargo) => RUST,
            Some(Toolchain::Go) => GO,
            Some(Toolchain::Python) => PYTHON,
            Some(Toolchain::Maven) => MAVEN,
            Some(Toolchain::Node) => NODE,
            Some(Toolchain::Other) | None => COMPILERS,
        };
        let mut names: BTreeSet<String> = own.usual.split_whitespace().map(Into::into).collect();
        let groups = match self.flags.build.is_some() || self.suite.is_none() {
            true => vec![ALWAYS, COMPILERS, RUST, GO, PYTHON, own],
            false if self.toolchain() == Some(Toolchain::Python) => vec![ALWAYS, own],
            false => vec![ALWAYS, COMPILERS, own],
        };
        let set = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names.extend(set.filter(|name| groups.iter().any(|group| group.has(name))));
        names
    }
}

/// Whether a variable is named like a secret, or holds one in a flag or a URL, as a proxy's may.
fn is_secret(name: &str) -> bool {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    may_hold_secret(name, &value)
        || has_password(&with_scheme(name, &value))
        || assigned_secrets(&value).next().is_some()
}
