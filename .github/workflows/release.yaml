name: Release
on:
  push:
    tags: [v*]
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/ci.yaml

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
          test "$(target/dist/flux-sops --version)" = "flux-sops ${GITHUB_REF_NAME#v}"
          grep -qx "appVersion: ${GITHUB_REF_NAME#v}" charts/flux-sops/Chart.yaml
          grep -qx "version: ${GITHUB_REF_NAME#v}" charts/flux-sops/Chart.yaml
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.runner }}
          path: dist/*.tar.gz

  images:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install --yes libclang-dev libssl-dev pkg-config umoci
      - run: rustup default 1.95
      - run: make image
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: dist/image

  publish:
    needs: [test, binaries, images]
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
      # For keyless signatures.
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
      # The repository variable REGISTRY names the container registry; GitHub's own takes the job's token.
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v5
      - uses: anchore/sbom-action@v0
        with: {file: Cargo.lock, output-file: sbom.spdx.json, upload-artifact: false, upload-release-assets: false}
      - uses: actions/download-artifact@v4
        with: {pattern: binary-*, path: dist, merge-multiple: true}
      - uses: actions/download-artifact@v4
        with: {pattern: image-*, path: images}
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v3
      - name: Push and sign the images and the chart
        run: |
          image=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}
          version=${GITHUB_REF_NAME#v}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for variant in small full; do
            reference=$image:$version
            [[ $variant == full ]] || reference+=-small
            for architecture in amd64 arm64; do
              skopeo copy "oci:images/image-$architecture:$variant" "docker://$reference-$architecture"
            done
            docker buildx imagetools create --tag "$reference" "$reference-amd64" "$reference-arm64"
            digest=sha256:$(skopeo inspect --raw "docker://$reference" | sha256sum | cut -d' ' -f1)
            cosign sign --yes "$image@$digest"
            cosign attest --yes --type spdxjson --predicate sbom.spdx.json "$image@$digest"
          done
          sed -i "s|^  repository: .*|  repository: $image|" charts/flux-sops/values.yaml
          helm package charts/flux-sops --destination dist
          helm push dist/*.tgz "oci://$image/charts"
          cosign sign --yes "$image/charts/flux-sops:$version"
      - name: Create the release
        run: |
          cp sbom.spdx.json deploy/flux-instance.yaml deploy/schemas/*.json dist
          (cd dist && sha256sum -- * >../checksums.txt)
          cosign sign-blob --yes --bundle checksums.txt.bundle checksums.txt
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* checksums.txt checksums.txt.bundle
