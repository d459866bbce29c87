FROM rust:1.95-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev libssl-dev pkg-config
WORKDIR /src
COPY . .
# OpenSSL's RSA takes constant time; that of the default PGP back end does not.
RUN cargo build --release --locked --package flux-sops \
    --no-default-features --features aws,azure,barbican,gcp,vault,pgp-openssl

# helm is for `helm` delivery and the Argo CD plugin, and kustomize for the plugin.
FROM golang:1.26-trixie AS tools
RUN CGO_ENABLED=0 go install -trimpath -ldflags='-s -w -X helm.sh/helm/v4/internal/version.version=v4.2.0' helm.sh/helm/v4/cmd/helm@v4.2.0
RUN CGO_ENABLED=0 go install -trimpath -ldflags='-s -w' sigs.k8s.io/kustomize/kustomize/v5@v5.8.1

FROM debian:trixie-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates libssl3t64 && rm -rf /var/lib/apt/lists/*
COPY --from=tools /go/bin/helm /go/bin/kustomize /usr/local/bin/
COPY --from=build /src/target/release/flux-sops /usr/local/bin/
ENV HOME=/tmp
USER 65534:65534
ENTRYPOINT ["flux-sops"]
