#!/usr/bin/env bash
# Packages the crates, installs oneknob from those packages alone, and uses it outside this checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD

outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
cargo package --workspace --locked --no-verify --allow-dirty
mkdir "$outside/.cargo"
echo '[patch.crates-io]' > "$outside/.cargo/config.toml"
for crate in target/package/oneknob-*.crate; do
    tar -xf "$crate" -C "$outside"
done
# The other crates of this version are in no registry yet, so their packages stand in for it.
for dir in "$outside"/oneknob-[a-z]*; do
    name=${dir##*/}
    echo "${name%-*}.path = '$dir'" >> "$outside/.cargo/config.toml"
done
packaged=$(echo "$outside"/oneknob-[0-9]*)
(cd "$packaged" && cargo update --offline --workspace && cargo install --locked --debug --path . --root "$outside" --target-dir "$root/target")
mkdir "$outside/empty"
(
    cd "$outside/empty"
    PATH=$outside/bin:$PATH
    oneknob init
    oneknob run oneknob.toml --out first
    oneknob audit first
    oneknob compare 'sleep 0.001' 'sleep 0.01'
)
