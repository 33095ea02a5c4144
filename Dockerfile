# The builder needs a C compiler for AWS-LC and jemalloc, and make for jemalloc. The runtime needs
# libgcc, and a glibc at least as new as the builder's. Its root certificates come from the builder.
ARG BUILD_IMAGE=rust:1.100-trixie
ARG RUNTIME_IMAGE=debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# Cargo goes by modification times: without `touch`, sources older than the cache would be skipped.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    touch src/lib.rs src/main.rs \
    && cargo build --release --locked \
    && install -D target/release/weirmq /out/weirmq \
    && mkdir /out/data

# This stage runs no command, so its base needs no shell.
FROM ${RUNTIME_IMAGE}
COPY --from=build /out/weirmq /usr/local/bin/weirmq
COPY --from=build --chown=65532:65532 /out/data /var/lib/weirmq
# A bridge with `tls = {}` trusts these, and the default base has none.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY docker/weirmq.toml /etc/weirmq/weirmq.toml
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/weirmq/

# A number, so that Kubernetes can verify `runAsNonRoot`.
USER 65532:65532
WORKDIR /var/lib/weirmq
VOLUME /var/lib/weirmq
EXPOSE 1883 18083

# A variable wins over any mounted file, so the store can't miss the volume.
ENV WEIRMQ_STORAGE__PATH=/var/lib/weirmq/store

# The start period is for a large store, which is read before any client is served.
# This command doesn't get the container's arguments, so --discover reads them from the broker.
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m \
    CMD ["/usr/local/bin/weirmq", "--config", "/etc/weirmq/weirmq.toml", "health", "--discover"]

# The listener comes from a file, since a flag or a variable would override a mounted one.
# A --config among the container's arguments replaces this one.
ENTRYPOINT ["/usr/local/bin/weirmq", "--config", "/etc/weirmq/weirmq.toml"]
