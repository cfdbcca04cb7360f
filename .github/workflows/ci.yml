name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        name: Install bubblewrap, and allow its namespaces
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq -y bubblewrap neovim
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
