name: Release
on:
  push:
    tags: [v*]
permissions:
  contents: read
jobs:
  binaries:
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - run: make dist
      - name: The tag is the version of the binary and the chart
        run: |
          test "$(target/release/flux-sops --version)" = "flux-sops ${GITHUB_REF_NAME#v}"
          grep -qx "appVersion: ${GITHUB_REF_NAME#v}" charts/flux-sops/Chart.yaml
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*.tar.gz

  publish:
    needs: binaries
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      # The repository variable REGISTRY names the container registry; GitHub's own takes the job's token.
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - name: Push the image and the chart
        run: |
          image=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$image:${GITHUB_REF_NAME#v}" --push .
          sed -i "s|^  repository: .*|  repository: $image|" charts/flux-sops/values.yaml
          helm package charts/flux-sops --destination dist
          helm push dist/*.tgz "oci://$image/charts"
      - name: Create the release
        run: |
          (cd dist && sha256sum -- * >../checksums.txt)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* checksums.txt deploy/flux-instance.yaml
