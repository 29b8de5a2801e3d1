name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Tests that need PostgreSQL, Chromium, an agent's CLI or DeepSeek Harness are skipped where that is missing.
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
        resolution: [highest]
        include:
          - {os: ubuntu-latest, python: "3.11", resolution: lowest-direct}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install uv
      - run: uv pip install --system -e ".[test]"
      - if: matrix.resolution == 'lowest-direct'
        run: uv pip install --system --upgrade --resolution lowest-direct -e ".[all]"
      - run: python -m pytest -n auto

  alpine:
    runs-on: ubuntu-latest
    container: python:3.13-alpine
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - run: "pip install --only-binary :all: . && ctxbudget replay examples/double-charge.json --window 16000"

  pinned:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: sudo --preserve-env bash .ci/run
