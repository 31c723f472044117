#!/usr/bin/env bash
# Runs `oneknob vs`, and leaves a report, a pack and an exit code for the later steps.
# shellcheck source=action/common.sh
source "$(dirname "$0")/common.sh"

report=$WORK/report.md
pack=$WORK/cohort.tar.zst
log=$WORK/stderr
rm -f "$report" "$pack"
mkdir -p "$WORK" "$ONEKNOB_CACHE"
# A path of one length in every run lets cached programs take it in place of their own.
cohort=$(mktemp -d "$WORK/XXXXXX")/cohort
# All caches of a repository share 10 GB.
export ONEKNOB_CACHE_SIZE=${ONEKNOB_CACHE_SIZE:-2GB}

# add_words INPUT TEXT. xargs takes quotes and backslashes, and unlike a shell runs nothing.
add_words() {
    [[ $2 == *[![:space:]]* ]] || return 0
    printf '%s\n' "${2//\\$'\n'/ }" | xargs printf '%s\0' > "$WORK/words" ||
        refuse "cannot split \`$1\` into words" "close each quote on the line that opens it"
    while IFS= read -r -d '' word; do words+=("$word"); done < "$WORK/words"
}

compare() {
    local base
    base=$("$(dirname "$0")/base.sh") || return 2
    # Earlier steps may have left keys in the checkout, and the pack is for every reader of the repository.
    words=(vs "$base" --committed --out "$cohort" --export-markdown "$report")
    [[ -z $INPUT_FAIL_BEYOND ]] || words+=("--fail-beyond=$INPUT_FAIL_BEYOND")
    [[ -z $INPUT_FILTER ]] || words+=("--filter=$INPUT_FILTER")
    [[ -z $INPUT_BUILD ]] || words+=("--build=$INPUT_BUILD")
    add_words args "$INPUT_ARGS"
    [[ -z $INPUT_COMMAND ]] || words+=(--)
    add_words command "$INPUT_COMMAND"
    "$PROGRAM" "${words[@]}"
}

# The runner obeys commands that it finds in the log, and a commit's subject is printed there.
resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$resume"
code=0
{ compare 2>&1 >&3 | tee "$log" || code=${PIPESTATUS[0]}; } 3>&1

if [[ ! -s $report ]]; then
    # With no report there is no verdict, whatever the code says.
    case $code in 0 | 1 | 5) code=3 ;; esac
    {
        printf '## oneknob could not compare\n\n'
        # Indented lines are code, in which nothing acts.
        tail -n 20 "$log" | tr -d '\000-\010\013-\037' | cut -c 1-500 | sed 's/^/    /'
    } > "$report"
elif "$PROGRAM" pack "$cohort" --out "$pack" 2>&1; then
    output pack "$pack"
fi
printf '\n::%s::\n' "$resume"

case $code in
    0) output outcome passed ;;
    1) output outcome tripped ;;
    5) output outcome undecided ;;
    *) output outcome error ;;
esac
output code "$code"
output report "$report"
