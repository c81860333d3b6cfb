#!/usr/bin/env bash
# Installs the loaders that Feedline is compared with, each in an environment of its own.
set -euo pipefail

usage() {
    cat <<'END'
usage: benchmarks/setup_peers.sh [--dir FOLDER] [--torch-from PYTHON] [torch] [tfdata] [dali]
                                 [turboloader] [spdl] [ffcv]

  --dir FOLDER         where the environments go (default: $FEEDLINE_PEERS_DIR, else build/peers)
  --torch-from PYTHON  borrow PyTorch and torchvision from this Python 3.11, and skip their download

With no names it installs all six. spdl and ffcv need micromamba; ffcv also needs a C++ compiler.
END
}

dir=${FEEDLINE_PEERS_DIR:-$(cd "$(dirname "$0")/.." && pwd)/build/peers}
torch_from=
peers=()
while (($#)); do
    case $1 in
    --dir) dir=${2:?--dir needs a folder} && shift ;;
    --torch-from) torch_from=${2:?--torch-from needs a Python} && shift ;;
    torch | tfdata | dali | turboloader | spdl | ffcv) peers+=("$1") ;;
    -h | --help) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
    esac
    shift
done
((${#peers[@]})) || peers=(torch tfdata dali turboloader spdl ffcv)
mkdir -p "$dir"
dir=$(cd "$dir" && pwd)

make_venv() { "${torch_from:-python3}" -m venv "$env"; }

make_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is not on PATH: see https://mamba.readthedocs.io" >&2
        return 1
    fi
    micromamba create -y -q -p "$env" --override-channels -c conda-forge python=3.11 "$@"
}

pip_install() { "$env/bin/python" -m pip install -q --disable-pip-version-check "$@"; }

site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

add_torch() {
    if [[ -n $torch_from ]]; then
        site_packages "$torch_from" >"$(site_packages "$env/bin/python")/borrowed-torch.pth"
    else
        pip_install torch torchvision
    fi
}

install_torch() {
    make_venv
    add_torch
    "$env/bin/python" -c 'import torchvision, PIL'
}

install_tfdata() {
    make_venv
    pip_install tensorflow-cpu
    "$env/bin/python" -c 'import tensorflow'
}

install_dali() {
    # The package is built for CUDA, but its CPU operators need neither a GPU nor a driver.
    make_venv
    pip_install 'nvidia-dali-cuda130>=2.4' numpy
    "$env/bin/python" -c 'import nvidia.dali'
}

install_turboloader() {
    make_venv
    add_torch # for its ring of reused buffers
    pip_install 'turboloader>=2.39'
    "$env/bin/python" -c 'import turboloader'
}

install_spdl() {
    # SPDL decodes with whichever FFmpeg libraries the dynamic loader finds.
    make_conda pip ffmpeg
    add_torch
    pip_install spdl
    "$env/bin/python" -c 'import spdl.io, spdl.pipeline'
}

install_ffcv() {
    make_conda pip setuptools wheel 'py-opencv=4.*=headless*' libjpeg-turbo pkg-config numba
    add_torch
    pip_install terminaltables pytorch-pfn-extras fastargs assertpy tqdm psutil
    # Without dependencies, or pip would put a second OpenCV beside the one that FFCV links to.
    PATH=$env/bin:$PATH PKG_CONFIG_PATH=$env/lib/pkgconfig pip_install --no-deps --no-build-isolation ffcv
    "$env/bin/python" -c 'import ffcv'
}

failed=()
for peer in "${peers[@]}"; do
    env=$dir/$peer
    if [[ -e $env/.ready ]]; then
        echo "$peer: already in $env"
        continue
    fi
    echo "$peer: installing in $env"
    rm -rf "$env"
    # Not `if (...)`, which would turn off set -e inside the function.
    set +e
    (
        set -e
        "install_$peer"
    ) >"$dir/$peer.log" 2>&1
    status=$?
    set -e
    if ((status == 0)); then
        touch "$env/.ready"
    else
        failed+=("$peer")
        echo "$peer: failed; the end of $dir/$peer.log:" >&2
        tail -n 8 "$dir/$peer.log" >&2
    fi
done
if ((${#failed[@]})); then
    echo "not installed: ${failed[*]}" >&2
    exit 1
fi
