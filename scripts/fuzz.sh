#!/usr/bin/env bash
# usage: scripts/fuzz.sh SECONDS [NAME...]
# Builds the targets in tests/fuzz, and runs each of those named, or of all, for that long.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:?usage: scripts/fuzz.sh SECONDS [NAME...]}
shift
build=$(realpath -m "${PUMICE_BUILD:-build}/fuzz")
cmake -S tests/fuzz -B "$build" -DCMAKE_C_COMPILER="$(type -P clang-14 || echo clang)" >/dev/null
cmake --build "$build"
(($#)) || set -- $(basename -s .c tests/fuzz/fuzz_*.c | cut -d_ -f2-)

for name; do
    # The corpus stays there for the next run, and so does the input of a finding.
    mkdir -p "$build/$name/corpus"
    cd "$build/$name"
    if ! "../fuzz_$name" -max_total_time="$seconds" -max_len=8192 -timeout=20 corpus >log 2>&1; then
        tail -n 60 log
        echo "The input is in $PWD. To repeat it there: ../fuzz_$name FILE" >&2
        exit 1
    fi
    echo "$name: $(grep DONE log)"
done
