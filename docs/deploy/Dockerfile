# From the repository's root: docker build --file docs/deploy/Dockerfile --tag waypost .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package waypost

FROM debian:bookworm-slim
# A new volume takes its owner and mode from the directory that it is mounted on.
RUN useradd --system --uid 7460 waypost \
    && install --directory --owner waypost --mode 0700 /var/lib/waypost /invites
COPY --from=build /src/target/release/waypost /usr/local/bin/
USER waypost
# Whoever runs it must set WAYPOST_ADVERTISE to an address that peers can dial.
ENV WAYPOST_HOME=/var/lib/waypost WAYPOST_LISTEN=0.0.0.0:7460
VOLUME /var/lib/waypost
EXPOSE 7460/udp
ENTRYPOINT ["waypost"]
CMD ["serve"]
