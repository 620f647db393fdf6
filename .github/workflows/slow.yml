name: Slow tests

on:
  schedule:
    - cron: "43 3 * * 6"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # One job for each folder, because their environments together would fill a hosted runner's disk.
  slow:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        tests:
          - tests/integration/check
          - tests/integration/fit
          - tests/integration/frameworks
          - tests/integration/matrix
          - tests/integration/originals
          - tests/integration/run
          - tests/integration/simulate/harm
          - tests/integration/simulate/torch
          - tests/integration/stress
          - tests/null_driver
          - tests/system/engine
          - tests/system/test_site.py
    env:
      # PyTorch's CPU build is a tenth of the size. The null driver needs the CUDA build.
      PIP_EXTRA_INDEX_URL: ${{ matrix.tests != 'tests/null_driver' && 'https://download.pytorch.org/whl/cpu' || '' }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Make room for the environments
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - run: python -m pip install nox
      - if: matrix.tests != 'tests/system/engine'
        run: nox -s slow -- ${{ matrix.tests }}
      # These tests start a Docker engine of their own, which needs root.
      - if: matrix.tests == 'tests/system/engine'
        run: |
          sudo apt-get update && sudo apt-get install debootstrap debian-archive-keyring podman
          sudo --preserve-env "$(command -v nox)" -s slow -- ${{ matrix.tests }}
