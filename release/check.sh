#!/usr/bin/env bash
# Usage: release/check.sh DIRECTORY
# Uses what package.sh wrote there as a newcomer would: with no Rust, and outside this checkout.
# It needs uv, git and a C compiler.
set -euo pipefail

dist=$(cd "${1:?name the directory that package.sh wrote}" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

(cd "$dist" && shasum -a 256 --check ./*.sha256)
python3 -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet --no-index --disable-pip-version-check "$dist"/*.whl
ln -s "$(command -v uv)" "$(command -v uvx)" "$work/venv/bin"

mkdir "$work/archive" "$work/home" "$work/project"
tar -xzf "$dist"/*.tar.gz -C "$work/archive" --strip-components 1
cmp "$work/archive/oneknob" "$work/venv/bin/oneknob"
grep -q '^\.TH oneknob-vs' "$work/archive/man1/oneknob-vs.1"
for script in oneknob.bash oneknob.fish _oneknob; do
    grep -q fail-beyond "$work/archive/completions/$script"
done

newcomer() { env -i HOME="$work/home" PATH="$work/venv/bin:$(dirname "$(command -v cc)"):/usr/bin:/bin" "$@"; }

cd "$work/project"
echo 'int main(void) { return 0; }' > app.c
newcomer git init --quiet --initial-branch main
newcomer git add app.c
newcomer git -c user.name=oneknob -c user.email=oneknob@example.com commit --quiet --message 'Do nothing'
echo 'int main(void) { for (volatile int i = 0; i < 1000; i++) {} return 0; }' > app.c
study=(vs --quiet --replicas 1 --budget 200ms --build 'cc app.c -o app')

newcomer oneknob compare --quiet --runs 12 true 'sleep 0.01'
newcomer oneknob "${study[@]}" --out "$work/by-pip" -- ./app
newcomer uvx --quiet --offline --python "$work/venv/bin/python" --from "$dist"/*.whl \
    oneknob "${study[@]}" --out "$work/by-uvx" -- ./app
newcomer "$work/archive/oneknob" audit "$work/by-pip"
