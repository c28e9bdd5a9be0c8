# Traefik reads this file twice: for its own settings, then through the file provider for `http`.
global:
  checkNewVersion: false
  sendAnonymousUsage: false
entryPoints:
  web:
    address: 127.0.0.1:@PORT@
serversTransport:
  maxIdleConnsPerHost: 256
providers:
  file:
    filename: traefik.yaml
    watch: false

http:
  routers:
    bench:
      rule: PathPrefix(`/function/bench/`)
      middlewares: [strip]
      service: bench
  middlewares:
    strip:
      stripPrefix:
        prefixes: [/function/bench]
  services:
    bench:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:@UPSTREAM@
