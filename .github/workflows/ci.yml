# Every step of substance is a make target, which runs the same on any Debian or Ubuntu machine.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container:
      # It has the reference version of Clang, FFmpeg 5.1, and a glibc old enough for the wheels.
      image: debian:12
      options: --init --shm-size=4g
    timeout-minutes: 60
    env:
      PIP_NO_CACHE_DIR: "1" # PyTorch's downloads would take much of the disk
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates g++ git make procps
      - run: git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones this checkout
          persist-credentials: false
      - name: Install micromamba, which installs MinIO and other versions of Python
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: bash .ci/run
      - name: Build and check the wheels for users, which have their own libcurl and FFmpeg
        run: make check-wheel WERROR=ON
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/
          if-no-files-found: error
