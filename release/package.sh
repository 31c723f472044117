#!/usr/bin/env bash
# Usage: release/package.sh DIRECTORY [PROFILE]
# Writes this machine's wheel and archive there, each with its checksum. It needs maturin.
set -euo pipefail

mkdir -p "${1:?name the directory to write to}"
dist=$(cd "$1" && pwd)
profile=${2:-release}
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

maturin build --profile "$profile" --out "$work/made"

# The archive takes its program from the wheel, so that one build and one check serve both.
python3 -m zipfile --extract "$work"/made/*.whl "$work/wheel"
install -m 755 "$work"/wheel/*.data/scripts/oneknob "$work/oneknob"
version=$("$work/oneknob" --version)
name=oneknob-${version#oneknob }-$(rustc --print host-tuple)

mkdir -p "$work/$name/completions"
cp README.md LICENSE-* "$work/$name"
cd "$work/$name"
mv ../oneknob .
./oneknob completions bash > completions/oneknob.bash
./oneknob completions fish > completions/oneknob.fish
./oneknob completions zsh > completions/_oneknob
./oneknob man --out man1
# Without this variable, macOS's tar adds a file of attributes beside each file.
COPYFILE_DISABLE=1 tar -czf "$work/made/$name.tar.gz" -C "$work" "$name"

cd "$work/made"
for file in *; do
    shasum -a 256 "$file" > "$dist/$file.sha256"
    cp "$file" "$dist"
done
