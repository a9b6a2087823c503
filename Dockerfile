FROM rust:1.95-bookworm AS build
WORKDIR /source
# .dockerignore lists what the build needs.
COPY . .
RUN cargo build --release --locked --package wikigate

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 7321 --user-group --no-create-home wikigate \
    && install --directory --owner wikigate --mode 700 /var/lib/wikigate
COPY --from=build /source/target/release/wikigate /usr/local/bin/wikigate
USER 7321:7321
ENV WIKIGATE_STATE_DIR=/var/lib/wikigate WIKIGATE_HTTP=0.0.0.0:7380
VOLUME /var/lib/wikigate
EXPOSE 7321 7380
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["wikigate", "status"]
ENTRYPOINT ["wikigate"]
CMD ["serve"]
