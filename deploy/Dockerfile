# From the repository's root:  docker build --file deploy/Dockerfile --tag pipe-agent .
# `cargo xtask dist` makes the same image without a container engine.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo xtask build

FROM scratch
COPY --from=build /src/target/release/pipe-agent /src/target/release/kubectl-pipe /
COPY --from=build /src/LICENSE-APACHE /src/LICENSE-MIT /
ENTRYPOINT ["/pipe-agent"]
CMD ["serve"]
