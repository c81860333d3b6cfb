#!/bin/bash
# Usage: ci.sh "STAGES THAT NEED NO PACKAGE" "THE OTHER STAGES"
# Runs every stage, whatever fails, and then lists how long each took. Installing the Python
# packages keeps one core busy for minutes, so the first stages run beside it.
set -uo pipefail

export WERROR=ON
report=""
status=0

run_stages() {
    local stage start outcome
    for stage in "$@"; do
        start=$SECONDS outcome=passed
        make --keep-going "$stage" || outcome=FAILED status=1
        report+=$(printf '\n%-14s %s in %d s' "$stage" $outcome $((SECONDS - start)))
    done
}

make tools-ci || exit 1
mkdir -p build
make package-lint >build/package.log 2>&1 &
# shellcheck disable=SC2086
run_stages $1
wait $! || status=1
cat build/package.log
# shellcheck disable=SC2086
run_stages $2
echo "$report"
exit $status
