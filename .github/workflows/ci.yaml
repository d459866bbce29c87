name: CI
on:
  push:
    branches: [main]
  pull_request:
  # A release runs these jobs too.
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install --yes libclang-dev qemu-user umoci
      - run: .ci/run
      - run: e2e/with-tools lint cargo deny check advisories
