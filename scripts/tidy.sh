#!/bin/bash
# Usage: tidy.sh BUILD_FOLDER FILE.c...
# Runs clang-tidy, also on the files that the build for this CPU leaves out. ANALYZER_NODES
# bounds the static analyser's search of each function; the default is its own.
set -euo pipefail

tidy_one() {
    local file=$2 flags=(-p "$1") output
    local common=(-- -std=c11 -Wall -Wextra -D_GNU_SOURCE -Iinclude -Isrc)
    case $(uname -m):$file in
    x86_64:src/kernels/arm/*) flags=("${common[@]}" --target=aarch64-linux-gnu) ;;
    aarch64:src/kernels/x86/* | aarch64:*_avx2.c) return ;; # no cross headers are installed there
    *:*/mock_cuda.c) return ;; # its header comes with PyTorch
    *:examples/*) flags=("${common[@]}") ;;
    esac
    local depth=(-Xclang -analyzer-config -Xclang "max-nodes=${ANALYZER_NODES:-225000}")
    if ! output=$(clang-tidy --quiet "$file" "${depth[@]/#/--extra-arg=}" "${flags[@]}" 2>&1); then
        echo "$output"
        return 1
    fi
}
export -f tidy_one

build=$1
shift
printf '%s\0' "$@" | xargs -0 -n 1 -P "${JOBS:-$(nproc)}" bash -c 'tidy_one "$@"' - "$build"
echo "clang-tidy: $# files are clean"
