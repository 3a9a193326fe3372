# From the repository's root:  docker build -f deploy/Dockerfile -t agui-gateway .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --profile dist --locked && cp target/dist/agui-gateway /agui-gateway

# The C library and CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /agui-gateway /usr/local/bin/agui-gateway
USER 65532:65532
# Writable by that user. ./gateway.toml and the default SQLite store live here.
WORKDIR /home/nonroot
ENV AGUI_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/agui-gateway"]
