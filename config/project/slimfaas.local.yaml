# A whole project: it needs python3, node and redis-server.
#
#   slimgate local up -f config/project/slimfaas.local.yaml
#   curl http://127.0.0.1:30020/function/greeter/Ada
#
# That call starts visits, then greeter. Both sleep 30 seconds after the last one.
#
#   curl --json '{"Args": ["Ada"]}' http://127.0.0.1:30020/job/report
name: greetings

processes:
  redis:
    command: [redis-server, redis.conf, --port, "{port}"]
    port: auto
    restartPolicy: always

functions:
  # Counts in Redis how often each name was seen.
  visits:
    command: [python3, -u, visits.py]
    environment:
      REDIS_PORT: "{processes.redis.port}"
    annotations:
      SlimFaas/Function: true
      SlimFaas/DefaultVisibility: Private
      SlimFaas/DependsOn: processes:redis
      SlimFaas/TimeoutSecondBeforeSetReplicasMin: 30
    health:
      path: /health

  # Greets by name, and asks visits through the gateway.
  greeter:
    command: [node, greeter.mjs]
    environment:
      VISITS_URL: "{entrypoint}/function/visits"
    annotations:
      SlimFaas/Function: true
      SlimFaas/DependsOn: visits
      SlimFaas/PathsStartWithVisibility: Private:/shutdown
      SlimFaas/TimeoutSecondBeforeSetReplicasMin: 30
    health:
      path: /health
    shutdown:
      path: /shutdown

jobs:
  # Prints the count of each name in a request's Args, and every night that of Ada.
  report:
    command: [python3, -u, -B, report.py]
    environment:
      REDIS_PORT: "{processes.redis.port}"
    annotations:
      SlimFaas/Job: true
      SlimFaas/DependsOn: processes:redis
      SlimFaas/Schedules: '[{"Schedule": "0 3 * * *", "Args": ["Ada"]}]'
    ttlSecondsAfterFinished: 600
