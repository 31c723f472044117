#!/usr/bin/env bash
# Builds oneknob from the source that came with the action.
# shellcheck source=action/common.sh
source "$(dirname "$0")/common.sh"

command -v cargo > /dev/null ||
    refuse "neither oneknob nor cargo is on PATH" "install one of them in an earlier step"

# The project's toolchain file, flags and target are for the project.
cd "$GITHUB_ACTION_PATH"
unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS CARGO_BUILD_RUSTFLAGS CARGO_BUILD_TARGET
cargo install --locked --force --path . --root "$ROOT" --target-dir "$RUNNER_TEMP/oneknob/target"
