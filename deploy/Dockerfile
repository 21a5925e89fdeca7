# Builds either server. From the root of the repository:
#
#   docker build --file deploy/Dockerfile --target queue --tag plainsail-queue .
#   docker build --file deploy/Dockerfile --target objects --tag plainsail-objects .

FROM rust:1.95-slim-bookworm AS source
WORKDIR /source
COPY . .

FROM source AS build-queue
RUN cargo build --locked --release --package plainsail-queue

FROM source AS build-objects
RUN cargo build --locked --release --package plainsail-objects

FROM debian:bookworm-slim AS base
# The authorities that a TLS client trusts by default.
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN install --directory --owner 10001 --group 10001 --mode 700 /data
USER 10001:10001
VOLUME /data

FROM base AS objects
COPY --from=build-objects /source/target/release/plainsail-objects /usr/local/bin/
EXPOSE 9400
ENTRYPOINT ["plainsail-objects"]
CMD ["serve", "--config", "/etc/plainsail/objects.json", "--data", "/data", "--http", "0.0.0.0:9400"]

FROM base AS queue
COPY --from=build-queue /source/target/release/plainsail-queue /usr/local/bin/
ENV PLAINSAIL_QUEUE_DATA=/data \
    PLAINSAIL_QUEUE_AMQP=0.0.0.0:5672 \
    PLAINSAIL_QUEUE_HTTP=0.0.0.0:15672 \
    PLAINSAIL_QUEUE_TCP=0.0.0.0:15673
EXPOSE 5672 5680 15672 15673
ENTRYPOINT ["plainsail-queue"]
CMD ["serve"]
