#!/usr/bin/env bash
# Prints the commit to compare with, and fetches what the checkout lacks for that.
# shellcheck source=action/common.sh
source "$(dirname "$0")/common.sh"

head=$(git rev-parse --verify --quiet HEAD) ||
    refuse "there is no git checkout here" "run actions/checkout first"

# fetch DEPTH REF... A whole clone stays whole.
fetch() {
    local depth=
    [[ $(git rev-parse --is-shallow-repository) == false ]] || depth=$1
    shift
    git fetch --quiet --no-tags --no-recurse-submodules ${depth:+"$depth"} -- origin "$@" ||
        refuse "cannot fetch the base from origin" \
            "check that it exists; with \`persist-credentials: false\`, check out with \`fetch-depth: 0\`"
}

commit() { git rev-parse --verify --quiet --end-of-options "$1^{commit}"; }

# need REF prints its commit. A branch is origin's, not a local one of the same name.
need() {
    if [[ $1 == [-+]* ]] || ! git check-ref-format "refs/heads/$1"; then
        refuse "the base is no branch, tag or commit id" "name one, or leave \`base\` out"
    fi
    commit "refs/remotes/origin/$1" || commit "$1" || { fetch --depth=1 "$1" && commit FETCH_HEAD; }
}

# Where HEAD left a commit. Part of a history can give an older fork than the true one, so all is fetched.
fork_from() {
    if [[ $(git rev-parse --is-shallow-repository) == true ]] || ! commit "$1" > /dev/null; then
        fetch --unshallow "$head" "$1"
    fi
    git merge-base "$head" "$1" ||
        refuse "the checkout shares no history with its base" "name a commit as \`base\`"
}

# A shallow clone hides a commit's parents from all but this.
parents=$(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p')
first_parent() {
    [[ -n $parents ]] || refuse "this is the first commit, so nothing came before it" "run this on a later one"
    need "${parents%%$'\n'*}"
}

pull_request() {
    local tip fork
    tip=$(event .pull_request.head.sha)
    # The event's own base can be older than the one that the test merge was made on.
    if [[ $head != "$tip" && $parents == *$'\n'"$tip" ]]; then
        first_parent
        return
    fi
    fork=$(fork_from "$(event .pull_request.base.sha)")
    [[ $fork != "$head" ]] ||
        refuse "the checkout has no commit of the pull request" "leave out the \`ref\` of actions/checkout"
    echo "$fork"
}

other_event() {
    local default before tip
    default=$(event .repository.default_branch)
    before=$(event .before)
    if [[ -n $default && $GITHUB_REF == refs/heads/* && $GITHUB_REF != "refs/heads/$default" ]]; then
        tip=$(need "$default")
        fork_from "$tip"
    elif [[ $before == *[1-9a-f]* && $(event .forced) != true ]]; then
        need "$before"
    else
        first_parent
    fi
}

if [[ -n $INPUT_BASE ]]; then
    need "$INPUT_BASE"
elif [[ -n $(event .pull_request.number) ]]; then
    pull_request
elif [[ $GITHUB_EVENT_NAME == merge_group ]]; then
    need "$(event .merge_group.base_sha)"
else
    other_event
fi
