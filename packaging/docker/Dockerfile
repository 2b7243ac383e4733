# docs/install.md says how to build and run this. No test builds it.

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p fims-broker -p fims-tools -p fims-gateway \
    && install -D --strip -t /programs target/release/fims target/release/fims-gateway \
        target/release/fims_server target/release/fims_send target/release/fims_listen \
        target/release/fims_echo target/release/fims_trigger

FROM debian:bookworm-slim
RUN groupadd --gid 990 fims \
    && useradd --system --uid 990 --gid fims --home-dir /nonexistent fims \
    && install -d -o fims -g fims /run/fims
COPY --from=build /programs/ /usr/bin/
ENV FIMS_SOCKET=/run/fims/fims.socket
VOLUME /run/fims
USER fims
HEALTHCHECK CMD ["fims", "stats"]
ENTRYPOINT ["fims_server"]
