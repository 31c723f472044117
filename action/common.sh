# shellcheck shell=bash
# What the action's scripts share. Like them it must run in bash 3.2, which macOS has.
set -euo pipefail

# output NAME VALUE, where the value is one line.
output() { printf '%s=%s\n' "$1" "$2" >> "$GITHUB_OUTPUT"; }

# annotate LEVEL MESSAGE, where the message is ours, and holds nobody else's text.
annotate() { printf '::%s title=oneknob::%s\n' "$1" "$2"; }

# event PATH prints a field of the event that started the job, or nothing.
event() { jq -r "$1 // empty" "$GITHUB_EVENT_PATH"; }

# refuse MESSAGE REMEDY
refuse() {
    printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2
    exit 2
}
