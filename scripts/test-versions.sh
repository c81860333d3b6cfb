#!/bin/bash
# Usage: test-versions.sh oldest|newest EXTENSION [PYTEST_ARGUMENTS]
# Runs the core tests on the oldest versions that pyproject.toml allows, or on the newest Python.
# Both come from conda-forge, whose Python differs from Debian's, and whose PyTorch needs no CUDA.
# EXTENSION is a built _core.abi3.so, which serves every Python.
set -euo pipefail
cd "$(dirname "$0")/.."

which=$1 extension=$2
shift 2
prefix=$PWD/build/$which/environment
package=$PWD/build/$which/package

# Each file here depends on what differs between versions of Python, NumPy, Pillow, pyarrow or
# PyTorch.
core=(compatibility/test_{state_format,state_format_orders,stored_files}.py
    loading/test_{lifetime,passes}.py
    pipeline/test_{functions,generators,kept_draws,python_draws,python_sources}.py
    sources/test_{arrays,folder,parquet,text}.py tools/test_{check,cli}.py
    workers/test_{deferred_pillow,process_steps,shared_list}.py)
requirements=$(python scripts/requirements.py test)

case $which in
oldest)
    pins=$(python scripts/requirements.py --oldest parquet pillow plot s3 text torch)
    from_conda=("$(grep '^python==' <<<"$pins")" "$(grep '^numpy==' <<<"$pins")"
        "py$(grep '^torch==' <<<"$pins")=cpu*" "torchvision=*=cpu*")
    # The extra asks for a later Pillow only for the tests of pixels, which do not run here.
    requirements=$(grep -v '^pillow' <<<"$requirements" && grep -vE '^(python|torch)==' <<<"$pins")
    core+=(compatibility/test_state_format_adapters.py device/test_device.py
        dropin/test_torch_{compatible,native,resume}.py loading/test_{errors,resume}.py)
    ;;
newest)
    from_conda=(python)
    # test-locks runs loading/test_{errors,resume}.py on this Python.
    core+=(ops/test_{decode,resize}.py)
    # `make test` has read the real data, with the same extension and the same Pillow and pyarrow.
    unset FEEDLINE_TEST_DATA
    ;;
esac

if [ "$(cat "$prefix/requirements.txt" 2>/dev/null)" != "${from_conda[*]} $requirements" ]; then
    command -v micromamba >/dev/null || {
        echo "test-$which needs micromamba on PATH" >&2
        exit 1
    }
    rm -rf "$prefix"
    micromamba create --quiet --yes --no-pyc --prefix "$prefix" \
        --override-channels --channel conda-forge "${from_conda[@]}" pip
    "$prefix/bin/python" -m pip install --quiet --no-compile --prefer-binary \
        --root-user-action=ignore --requirement <(echo "$requirements")
    echo "${from_conda[*]} $requirements" >"$prefix/requirements.txt"
fi

rm -rf "$package"
mkdir -p "$package"
cp --recursive python/feedline "$package"
cp "$extension" "$package/feedline"

"$prefix/bin/python" --version
"$prefix/bin/python" -m pip list --format=freeze | grep -iE '^(numpy|pillow|torch)='
[ $# -gt 0 ] || set -- "${core[@]/#/tests/python/}"
# A wheel that is imported first would load the system's C++ library, too old for conda's packages.
[ ! -e "$prefix/lib/libstdc++.so.6" ] || export LD_PRELOAD=$prefix/lib/libstdc++.so.6
PYTHONPATH=$package "$prefix/bin/python" -m pytest --quiet -p no:cacheprovider \
    --numprocesses="${JOBS:-2}" --maxprocesses=4 --dist=loadfile "$@"
