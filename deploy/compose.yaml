# The gateway, one function that sleeps, and one job. From this folder:
#
#   docker compose up --detach
#   curl localhost:30020/function/diary/
#
# With Podman, set ENGINE_SOCKET to its socket. docs/compose.md has the rest.
services:
  slimgate:
    image: ${SLIMGATE_IMAGE:-localhost/slimgate}
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # The socket is root's. Whoever may use it controls the engine, whatever user they are.
    user: "0:0"
    security_opt:
      - no-new-privileges
      # SELinux would keep a container from the socket.
      - label=disable
    ports:
      - ${PUBLISH:-127.0.0.1:30020}:5000
    environment:
      SlimFaas__Orchestrator: Docker
      SlimFaas__Namespace: ${NAMESPACE:-default}
      SlimData__Directory: /database
      # A private job, which runs the command in a request's Args.
      SlimFaas__JobsConfiguration: >-
        {"Configurations": {"chore": {"Image": "${SAMPLE_IMAGE:-busybox:1.37}"}}}
    volumes:
      - database:/database
      - ${ENGINE_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    healthcheck:
      test: [CMD, wget, --spider, -q, "http://127.0.0.1:5000/serving"]
      interval: 10s
      timeout: 3s
      start_period: 5s
    restart: unless-stopped
    # Open calls have 25 seconds to finish.
    stop_grace_period: 30s

  # Notes each of its starts in a volume, and serves the notes.
  diary:
    image: ${SAMPLE_IMAGE:-busybox:1.37}
    command:
      - sh
      - -c
      - |
        date '+Woke at %T' >> /notes/index.html
        trap exit TERM
        httpd -f -p 8080 -h /notes & wait
    expose:
      - "8080"
    volumes:
      - notes:/notes
    labels:
      app: diary
      SlimFaas/Function: "true"
      SlimFaas/Namespace: ${NAMESPACE:-default}
      SlimFaas/TimeoutSecondBeforeSetReplicasMin: "10"
      # One replica for every 2 calls a second, up to three.
      SlimFaas/Scale: >-
        {"ReplicaMax": 3, "ScrapeIntervalMilliseconds": 1000,
         "Triggers": [{"Query": "sum(rate(slimgate_function_calls_total[5s]))", "Threshold": 2}],
         "Behavior": {"ScaleDown": {"StabilizationWindowSeconds": 5}}}

volumes:
  database: {}
  notes: {}
