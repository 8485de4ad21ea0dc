name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

# No Windows: the feature store needs POSIX. The settings are under tool.cibuildwheel in
# pyproject.toml.
jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run --spec "cibuildwheel>=3,<4" cibuildwheel --output-dir dist
      - if: matrix.os == 'ubuntu-24.04'
        run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}
          path: dist
