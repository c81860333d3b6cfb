#!/bin/bash
# Usage: ci.sh "STAGES THAT NEED NO PACKAGE" "THE OTHER STAGES"
# Runs every stage, whatever fails, and then lists how long each took. Installing packages and many
# Python tests leave a core idle, so the first stages run beside them, at a low priority.
set -uo pipefail

export WERROR=ON
# The analyser's full search, which `make lint-c` does, would take a quarter of CI's time.
export ANALYZER_NODES=30000
# Building libcurl for the wheel would take most of a minute, and the archive of source packages.
export SLIM_CURL=OFF
# Building FFmpeg for the media wheel would take several minutes.
export SLIM_FFMPEG=OFF
export REQUIRE_TOOLS=--require-tools

# No stage repeats an earlier one of its list. So test-all runs only what test has left.
run_stages() {
    local stage start outcome earlier=()
    for stage in $1; do
        start=$SECONDS outcome=passed
        make --keep-going "${earlier[@]}" "$stage" || outcome=FAILED
        earlier+=(--assume-old="$stage")
        printf '%-14s %s in %d s\n' "$stage" $outcome $((SECONDS - start)) >>build/stages.txt
    done
}

make tools-ci || exit 1
mkdir -p build
: >build/stages.txt
(
    renice -n 19 -p $BASHPID >/dev/null
    run_stages "$1"
) >build/c-stages.log 2>&1 &
run_stages "$2"
wait
cat build/c-stages.log build/stages.txt
[ "$(grep -c ' passed in ' build/stages.txt)" = "$(wc -w <<<"$1 $2")" ]
