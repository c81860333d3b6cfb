#!/bin/bash
# Usage: ci.sh BACKGROUND FIRST LEFT RIGHT LAST, each a list of stages
# Runs every stage, whatever fails, and then lists how long each took. Installing packages and many
# Python tests leave a core idle, so BACKGROUND runs beside all the others, at a low priority. LEFT
# and RIGHT mostly use one core each, and run side by side.
set -uo pipefail

export WERROR=ON
# The analyser's full search, which `make lint-c` does, would take a quarter of CI's time.
export ANALYZER_NODES=8000
# These have no code for Arm of their own, and take most of the time under emulation.
export ARM_LEFT_OUT='test_(loader|stream|detection|mapped|planned_reads|parquet|shards|cache|keyed)$$'
# These builds run so briefly that optimising them would take longer than it saves.
export ARM_LEVEL=1 FUZZ_LEVEL=0 FUZZ_SECONDS=2
# Building libcurl for the wheel would take most of a minute, and the archive of source packages.
export SLIM_CURL=OFF
# Building FFmpeg for the media wheel would take several minutes.
export SLIM_FFMPEG=OFF
export REQUIRE_TOOLS=--require-tools

# No stage repeats one that came before it. So test-all runs only what test has left.
earlier=()
run_stages() {
    local stage outcome TIMEFORMAT='in %0R s, with %0U s of user and %0S s of system time'
    for stage in $1; do
        outcome=passed
        { time make --keep-going "${earlier[@]}" "$stage" 2>&1 || outcome=FAILED; } 2>"build/$stage.time"
        earlier+=(--assume-old="$stage")
        printf '%-14s %s %s\n' "$stage" $outcome "$(<"build/$stage.time")" >>build/stages.txt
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
run_stages "$4" >build/right-stages.log 2>&1 &
right=$!
run_stages "$3"
wait $right
cat build/right-stages.log
run_stages "$5"
wait
cat build/c-stages.log build/stages.txt
[ "$(grep -c ' passed in ' build/stages.txt)" = "$(wc -w <<<"$*")" ]
