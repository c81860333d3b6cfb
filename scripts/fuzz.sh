#!/bin/bash
# Usage: fuzz.sh BUILD_FOLDER [libFuzzer flags]
# Runs each harness from a fresh corpus, which tests/fuzz/seed_NAME.py fills if there is one.
set -euo pipefail

build=$1
shift
for source in tests/fuzz/fuzz_*.c; do
    name=$(basename "$source" .c)
    corpus=$build/corpus/$name
    seeder=tests/fuzz/${name/fuzz_/seed_}.py
    rm -rf "$corpus"
    mkdir -p "$corpus"
    [ ! -f "$seeder" ] || python "$seeder" "$corpus"
    # A zstd header may ask for a window of 2 GiB, which is a little more than libFuzzer allows.
    if ! FEEDLINE_CACHE_DIR=$build/cache "$build/$name" "$corpus" -artifact_prefix="$build/$name-" \
        -timeout=60 -malloc_limit_mb=2100 "$@" 2>"$build/$name.log"; then
        tail -n 80 "$build/$name.log"
        exit 1
    fi
    echo "$name: $(grep DONE "$build/$name.log")"
done
