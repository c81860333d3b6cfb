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
        # This release has the reference version of Clang, and a glibc old enough for the wheel.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      PYTHON3: python3.11
      PIP_NO_CACHE_DIR: "1" # PyTorch's downloads would take much of the disk
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones this checkout
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install micromamba, which installs MinIO and other versions of Python
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: bash .ci/run
      - name: Build and check the wheel for users, which has its own libcurl
        run: make check-wheel WERROR=ON
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/
          if-no-files-found: error
