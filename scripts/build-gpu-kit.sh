#!/bin/bash
# Usage: build-gpu-kit.sh WHEEL FOLDER PYTHON_VERSION
# Gathers what a machine with a GPU, PyTorch and that Python needs to check and time Feedline.
set -euo pipefail

kit=$(realpath -m "$2")
most_bytes=40000000
rm -rf "$kit"
mkdir -p "$kit"/{wheels,tests,support,examples,benchmarks/loaders}

cp "$1" "$kit/wheels"
python -m pip download --quiet --dest "$kit/wheels" --only-binary=:all: --python-version "$3" \
    --platform "manylinux_2_28_$(uname -m)" numpy pillow pytest

cp benchmarks/gpu_kit/run.py "$kit"
cp benchmarks/{common,device_decoder,gpu,inputs,plain_torch}.py "$kit/benchmarks"
cp benchmarks/loaders/{harness,run_torch}.py "$kit/benchmarks/loaders"
cp examples/imagenet.py "$kit/examples"
cp tests/python/device/test_{cuda,decoding,device}.py "$kit/tests"
cp tests/python/support/{cuda_datasets,frameworks,stock_datasets,worker_datasets}.py "$kit/support"
echo "[pytest]" >"$kit/pytest.ini"

# The wheel itself paints the photos.
unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
python -m zipfile --extract "$1" "$unpacked"
python -m pip install --quiet --no-compile --target "$unpacked" numpy pillow
PYTHONPATH=$unpacked python -S -c 'import pathlib, sys
from feedline._tools.cli._samples import write_samples
write_samples(pathlib.Path(sys.argv[1]), 32)' "$kit/photos"

size_bytes=$(du --summarize --bytes "$kit" | cut -f1)
if [ "$size_bytes" -ge $most_bytes ]; then
    echo "The kit has $size_bytes bytes, and must have under $most_bytes." >&2
    exit 1
fi
echo "Copy $2 ($((size_bytes / 1000000 + 1)) MB) to the machine, and there run: python run.py"
