#!/usr/bin/env bash
# Checks what the other steps rely on, and names their directories and cache keys.
# shellcheck source=action/common.sh
source "$(dirname "$0")/common.sh"

for tool in git jq curl; do
    command -v "$tool" > /dev/null || refuse "$tool is not on PATH" "install it before actions/checkout"
done
[[ $INPUT_COMMENT == true || $INPUT_COMMENT == false ]] || refuse "comment is neither true nor false" "write one of them"
case $GITHUB_EVENT_NAME in
    pull_request_target | workflow_run | issue_comment)
        refuse "$GITHUB_EVENT_NAME checks out the wrong side, or else runs a stranger's code with your token" \
            "use \`on: pull_request\`"
        ;;
esac

# The hash keeps apart names that differ only in what a path or a key cannot hold.
name=$(printf %s "${INPUT_NAME:0:100}" | LC_ALL=C tr -c 'A-Za-z0-9_-' _)
[[ $name == "$INPUT_NAME" && -n $name ]] || name+=-$(printf %s "$INPUT_NAME" | git hash-object --stdin | cut -c 1-8)
machine=$RUNNER_OS-$RUNNER_ARCH
output name "$name"
output work "$RUNNER_TEMP/oneknob/runs/$name"
output cache "$RUNNER_TEMP/oneknob/caches/$name"
# No name has a dot, so no name's prefix is the start of another's.
output cache-prefix "oneknob-steps-$machine-$name."

if program=$(command -v oneknob); then
    output program "$program"
else
    cd "$GITHUB_ACTION_PATH"
    # A program built against one C library may not start on an older one.
    library=$(getconf GNU_LIBC_VERSION 2> /dev/null || true)
    sources=$(find Cargo.toml Cargo.lock crates schemas src -type f | LC_ALL=C sort | tr '\n' '\0' | xargs -0 cat | git hash-object --stdin)
    output root "$RUNNER_TEMP/oneknob/program"
    output program "$RUNNER_TEMP/oneknob/program/bin/oneknob"
    output program-key "oneknob-program-$machine-${library#glibc }-$sources"
fi
