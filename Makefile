.PHONY: demo test test-installed test-node bench dist image-binary image kind generate

TARGET := $(or $(CARGO_TARGET_DIR),target)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE := flux-sops-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)
# The same selection as `cargo test` makes, so that nothing is compiled twice.
PROGRAMS := --locked --workspace --bins --examples

# It needs only age, and the key services' SDKs and PGP take much of a first build.
demo:
	e2e/with-tools demo cargo build --locked --no-default-features --package flux-sops --bin flux-sops --package flux-sops-e2e --example demo
	e2e/with-tools demo $(TARGET)/debug/examples/demo

# ONLY=text runs the tests with that text in their names.
test:
	e2e/with-tools test cargo test --locked --workspace --no-fail-fast -- $(ONLY)

test-installed: dist
	e2e/with-tools test e2e/installed dist/$(ARCHIVE).tar.gz

# ONLY=values|scale|strangers|shards|commits|latency|artifacts|loads|helm|flux|growth|cluster runs one part.
bench:
	cargo build --profile dist --locked --package flux-sops
	cargo build --release --locked --package flux-sops-e2e --example bench
	FLUX_SOPS_BINARY=$(abspath $(TARGET))/dist/flux-sops e2e/with-tools test $(TARGET)/release/examples/bench $(ONLY)

dist:
	cargo build --profile dist --locked --package flux-sops
	rm -rf dist/$(ARCHIVE) && mkdir -p dist/$(ARCHIVE)
	cp -R $(TARGET)/dist/flux-sops README.md CHANGELOG.md LICENSE docs dist/$(ARCHIVE)
	tar -C dist -czf dist/$(ARCHIVE).tar.gz $(ARCHIVE)
	rm -r dist/$(ARCHIVE)

# OpenSSL's RSA takes constant time; that of the default PGP back end does not.
image-binary:
	cargo build --profile dist --locked --package flux-sops --no-default-features --features aws,azure,barbican,gcp,vault,pgp-openssl

image: image-binary
	e2e/with-tools image image/build $(TARGET)/dist/flux-sops dist/image

# Under emulation everything takes longer, hence the patience.
test-node: image
	cargo build $(PROGRAMS)
	e2e/with-tools node e2e/guest/build dist/image $(TARGET)/guest
	FLUX_SOPS_PATIENCE=300 e2e/with-tools node $(TARGET)/debug/examples/node guest $(abspath $(TARGET))/guest

kind:
	cargo build $(PROGRAMS)
	FLUX_SOPS_PATIENCE=300 e2e/with-tools kind e2e/kind $(TARGET)/debug/examples/node $(VERSION)

generate:
	e2e/with-tools demo deploy/render >deploy/manifests.yaml
	cargo build $(PROGRAMS)
	$(TARGET)/debug/flux-sops crd schema >deploy/schemas/helmrelease-helm-v2.json
	$(TARGET)/debug/flux-sops crd patch -o kustomize >deploy/kustomize/kustomization.yaml
	$(TARGET)/debug/flux-sops crd patch -o flux-instance >deploy/flux-instance.yaml
	$(TARGET)/debug/flux-sops crd patch -o kustomize --require-reference >deploy/require-reference/kustomization.yaml
	$(TARGET)/debug/flux-sops crd patch -o flux-instance --require-reference >deploy/require-reference/flux-instance.yaml
