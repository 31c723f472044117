#!/usr/bin/env bash
# Puts the report into the job's summary, and into the one comment that this use keeps.
# shellcheck source=action/common.sh
source "$(dirname "$0")/common.sh"

marker="<!-- oneknob: $NAME -->"
body=$REPORT.body
reply=$REPORT.reply
number=$(event .pull_request.number)
commit=$(event .pull_request.head.sha)
run=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID
{
    printf '%s\n' "$marker"
    cat "$REPORT"
    printf '\n\n<sub>[%s](%s) at %s' "$NAME" "$run" "${commit:-$GITHUB_SHA}"
    [[ -z $PACK_URL ]] || printf '. [The pack](%s) can be audited and rerun' "$PACK_URL"
    printf '.</sub>\n'
} > "$body"
cat "$body" >> "$GITHUB_STEP_SUMMARY"
[[ $INPUT_COMMENT == true && -n $number ]] || exit 0

# The gate decides the job, so a comment that cannot be made ends this step well.
give_up() {
    annotate "$1" "No comment was written: $2. The report is in the job's summary"
    exit 0
}

# api METHOD PATH [OPTION...] leaves the answer in $reply. The token stays off the command line.
api() {
    local status
    status=$(curl --silent --show-error --max-time 60 --request "$1" --output "$reply" --write-out '%{http_code}' \
        --header @- --header 'Accept: application/vnd.github+json' --header 'Content-Type: application/json' \
        "${@:3}" "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues/$2" <<< "Authorization: Bearer $TOKEN") ||
        give_up warning "GitHub could not be reached"
    case $status in
        2??) ;;
        403) give_up notice "the token may not, as from a fork or without \`pull-requests: write\`" ;;
        *) give_up warning "GitHub answered $status" ;;
    esac
}

# Anyone can write the marker, but only workflows write under this name.
# shellcheck disable=SC2016 # The variable is jq's.
ours='map(select(.user.login == "github-actions[bot]" and (.body // "" | startswith($marker))))[0].id // empty'
for ((page = 1; ; page++)); do
    api GET "$number/comments?per_page=100&page=$page"
    id=$(jq -r --arg marker "$marker" "$ours" "$reply") || give_up warning "GitHub's answer lists no comments"
    [[ -z $id && $(jq length "$reply") == 100 ]] || break
done

jq --raw-input --slurp '{body: .}' "$body" > "$body.json"
if [[ -n $id ]]; then
    api PATCH "comments/$id" --data-binary "@$body.json"
else
    api POST "$number/comments" --data-binary "@$body.json"
fi
