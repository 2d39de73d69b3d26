# Builds each wheel on its own platform, installs it, and runs the README's program. A version tag also attaches them
# to a release of this repository. They never go to the public index, where the name jax-qnn is another project's.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, name: linux-x86_64, placement: auto}
          - {runner: ubuntu-22.04-arm, name: linux-aarch64, placement: host} # on Arm there is no simulator
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make wheel
      - run: python -m pip install dist/*.whl
      - run: python examples/dense.py | grep 512.0
        env:
          JAX_QNN_PLACEMENT: ${{ matrix.placement }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist/*.whl

  windows:
    runs-on: windows-2022
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: msys2/setup-msys2@v2
        id: msys2
        with:
          msystem: UCRT64
          install: mingw-w64-ucrt-x86_64-gcc
      - run: python -m pip install build ninja
      # The compiler is on the path for this step only, so the tests show that the wheel needs none of its libraries.
      - run: PATH="$(cygpath "$MSYS2")/ucrt64/bin:$PATH" python -m build --wheel
        env:
          MSYS2: ${{ steps.msys2.outputs.msys2-location }}
          CC: gcc
          CMAKE_GENERATOR: Ninja
      - run: python -m pip install dist/*.whl absl-py pytest
      - run: python -m pytest -c tests/platforms/pytest.ini tests/platforms/on_windows.py
      - uses: actions/upload-artifact@v4
        with:
          name: windows-amd64
          path: dist/*.whl

  source:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*.tar.gz

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [linux, windows, source]
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
