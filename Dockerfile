# The same files as `make image` packs. `--target small` leaves out helm and kustomize.
FROM mambaorg/micromamba:2 AS installer

FROM rust:1.95-bookworm AS build
COPY --from=installer /bin/micromamba /usr/local/bin/
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev libssl-dev pkg-config
WORKDIR /src
COPY . .
RUN make image-binary && e2e/with-tools image image/root target/dist/flux-sops /image

FROM scratch AS small
COPY --from=build /image/small /
ENV PATH=/usr/local/bin HOME=/tmp
USER 65534:65534
ENTRYPOINT ["flux-sops"]

FROM small AS full
COPY --from=build /image/tools /
