# The image is one static binary and an empty /data.
#
#   docker build -t localhost/nearby:0.1.0 .
ARG BUILDER=docker.io/library/rust:1.100-bookworm

FROM $BUILDER AS build
WORKDIR /src
COPY . .
RUN cargo rustc --release --locked --package nearby --bin nearby -- \
      -C target-feature=+crt-static -C strip=symbols && \
    install -D target/release/nearby /out/nearby && \
    install -d -o 65532 -g 65532 /out/data

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
EXPOSE 7420 7421 7422
ENTRYPOINT ["/nearby"]
