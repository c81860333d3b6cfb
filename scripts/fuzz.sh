#!/bin/bash
# Usage: fuzz.sh BUILD_FOLDER [libFuzzer flags]
# Runs each harness from a fresh corpus, which tests/fuzz/seed_NAME.py fills if there is one.
# JOBS says how many run at once.
set -euo pipefail

run_harness() {
    local name=$1 build=$2
    local corpus=$build/corpus/$name seeder=tests/fuzz/${name/fuzz_/seed_}.py
    shift 2
    rm -rf "$corpus"
    mkdir -p "$corpus"
    [ ! -f "$seeder" ] || python "$seeder" "$corpus"
    # A zstd header may ask for a window of 2 GiB, which is a little more than libFuzzer allows.
    if ! FEEDLINE_CACHE_DIR=$build/cache/$name "$build/$name" "$corpus" \
        -artifact_prefix="$build/$name-" -timeout=60 -malloc_limit_mb=2100 "$@" \
        2>"$build/$name.log"; then
        tail -n 80 "$build/$name.log"
        return 1
    fi
    echo "$name: $(grep DONE "$build/$name.log")"
}

export -f run_harness
basename --suffix=.c tests/fuzz/fuzz_*.c |
    xargs -P "${JOBS:-1}" -I NAME bash -euc 'run_harness "$@"' bash NAME "$@"
