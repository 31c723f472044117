#!/usr/bin/env bash
# Ends the job as `oneknob vs` ended.
# shellcheck source=action/common.sh
source "$(dirname "$0")/common.sh"

case $CODE in
    0) exit 0 ;;
    1) why="The gate tripped: a loss beyond its bound is proven" ;;
    5) why="The gate is undecided: a loss beyond its bound is neither proven nor ruled out" ;;
    2) why="Nothing was measured, since an input or the checkout is wrong" ;;
    4) why="The audit failed, so no figure can be trusted" ;;
    *) why="The comparison did not finish (exit code $CODE)" ;;
esac
annotate error "$why. See the job's summary"
exit "$CODE"
