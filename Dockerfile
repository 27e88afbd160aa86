FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build \
    cargo install --locked --path . --target-dir /build --root /installed

FROM debian:bookworm-slim
# The certificates are for cloud stores and PostgreSQL, and curl is for the health check.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --shell /usr/sbin/nologin lakegate \
    && install --directory --owner lakegate --group lakegate /data
COPY --from=build /installed/bin/lakegate /usr/local/bin/lakegate

USER 10001:10001
WORKDIR /data
ENV LAKEGATE_DATA=/data LAKEGATE_LISTEN=0.0.0.0:9000
VOLUME /data
EXPOSE 9000
# It follows the port and the scheme only if they are set by variable.
HEALTHCHECK --interval=10s --timeout=5s --start-period=1m \
    CMD curl -fsSk --noproxy '*' "http${LAKEGATE_TLS_CERT:+s}://127.0.0.1:${LAKEGATE_LISTEN##*:}/_lakegate/health"
ENTRYPOINT ["lakegate"]
CMD ["serve"]
