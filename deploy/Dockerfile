# From the top of the repository:  docker build -f deploy/Dockerfile -t slimgate .

FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends busybox-static ca-certificates make \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked \
    && install -D --strip target/release/slimgate /image/usr/local/bin/slimgate

# Beside the program: its libraries, the authorities, and busybox for `sh` and `wget`.
WORKDIR /image
RUN set -e; \
    for file in $(ldd usr/local/bin/slimgate | grep -o '/[^ ]*') /bin/busybox; do \
        install -D "$file" ".$file"; \
    done; \
    for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "bin/$applet"; done; \
    install -D -m 644 /etc/ssl/certs/ca-certificates.crt etc/ssl/certs/ca-certificates.crt; \
    install -D -m 644 -t usr/share/doc/slimgate /source/LICENSE-*; \
    printf 'root:x:0:0::/:/bin/sh\nslimgate:x:1000:0::/app:/bin/sh\n' >etc/passwd; \
    printf 'root:x:0:\n' >etc/group; \
    install -d app; \
    install -d -m 1777 tmp; \
    install -d -m 770 -o 1000 -g 0 database backup var/lib/slimgate

FROM scratch
COPY --from=build /image /
# Not SlimData__Directory, which would win over /app/appsettings.json.
ENV PATH=/usr/local/bin:/bin XDG_DATA_HOME=/var/lib
USER 1000
WORKDIR /app
EXPOSE 5000
ENTRYPOINT ["slimgate"]
CMD ["serve"]
