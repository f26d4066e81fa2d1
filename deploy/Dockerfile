# From the repository's root:  docker build -f deploy/Dockerfile -t toolweir:0.1.0 .

# An older glibc than the final image's, so that the binary can also be copied into images based on Debian 12.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Cargo goes by file times, and the cache may hold a later build of other sources.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    find . -path ./target -prune -o -type f -exec touch {} + \
    && cargo build --release --locked --package toolweir \
    && install -D --strip target/release/toolweir /out/toolweir \
    && mkdir /out/state

# glibc, root certificates and time zones.
FROM gcr.io/distroless/cc-debian13:nonroot
LABEL org.opencontainers.image.title="toolweir" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/toolweir /usr/local/bin/toolweir
# `toolweir demo` and the watchdog of child processes run in /bin/sh. No utilities come with it.
COPY --from=build /bin/dash /bin/sh
# A new volume takes this folder's owner.
COPY --from=build --chown=65532:65532 /out/state /var/lib/toolweir
COPY LICENSE /usr/share/doc/toolweir/LICENSE
COPY deploy/container.toml /etc/toolweir/toolweir.toml

# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# Every command finds ./toolweir.toml.
WORKDIR /etc/toolweir
VOLUME ["/var/lib/toolweir"]
# The admin port is left out, since `docker run -P` would publish it.
EXPOSE 8800
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s CMD ["toolweir", "ready"]
ENTRYPOINT ["toolweir"]
CMD ["serve"]
