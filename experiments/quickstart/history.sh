#!/bin/sh
# Makes DIR a git repository of the compressor, tagged v1, and twelve commits more. The seventh is slower.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir "${1:?usage: history.sh DIR}"
cd "$1"

commit() {
    git add .
    git -c user.name=oneknob -c user.email= -c commit.gpgsign=false commit --quiet --message "$1"
}

git init --quiet --initial-branch main
cp "$here/squeeze.c" "$here/inputs/prose.txt" .
printf 'CFLAGS = -O2\nsqueeze: squeeze.c\n' > Makefile
commit "Add the compressor"
git tag --no-sign v1

for number in 1 2 3 4 5 6 7 8 9 10 11 12; do
    if [ "$number" = 7 ]; then
        search='static __attribute__((noinline)) int log_odds_of(int p) {\
    int low = -LIMIT, high = LIMIT;\
    while (low < high) {\
        int middle = low + (high - low) / 2;\
        if (probability_of(middle) < p) low = middle + 1; else high = middle;\
    }\
    return low;\
}'
        sed "s|^static int log_odds_of.*|$search|" squeeze.c > edited
        mv edited squeeze.c
        commit "Search for log odds, to save a table"
    else
        echo "int unused_$number(int x) { return x * $number; }" >> squeeze.c
        commit "Add a function that nothing calls ($number)"
    fi
done
