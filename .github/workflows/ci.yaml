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
      # Ubuntu keeps bubblewrap from making namespaces.
      - run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - run: e2e/with-tools lint cargo deny check advisories
  node:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The guest is made of Debian's packages, and the test makes a network namespace.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: apt-get update && apt-get install --yes --no-install-recommends libclang-dev qemu-system-x86 skopeo umoci
      - name: Take Flux's controllers out of their images
        run: |
          for release in source:v1.8.0 kustomize:v1.8.0 helm:v1.5.5; do
            name=${release%:*}
            skopeo copy "docker://fluxcd/$name-controller:${release#*:}" "oci:$RUNNER_TEMP/images:$name"
            umoci unpack --image "$RUNNER_TEMP/images:$name" "$RUNNER_TEMP/$name"
            echo "FLUX_${name^^}_CONTROLLER=$RUNNER_TEMP/$name/rootfs/usr/local/bin/$name-controller" >>"$GITHUB_ENV"
          done
        shell: bash
      - run: make test-node
