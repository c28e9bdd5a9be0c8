# A whole project: it needs python3, node and redis-server.
#
#   slimgate local up -f config/project/slimfaas.local.yaml
#   curl http://127.0.0.1:30020/function/greeter/Ada
#
# That call starts visits, then greeter. Both sleep 30 seconds after the last one.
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
