# `slimgate local up` runs this, and `slimgate local validate` checks it.
# `slimgate local schema` prints a JSON Schema with every key, for your editor.
# Data and logs go to .slimfaas/, which version control should ignore.
schemaVersion: 1
name: starter

cluster:
  entrypointPort: 30020

functions:
  # curl http://127.0.0.1:30020/function/hello
  hello:
    # Put your own server here, such as [uvicorn, "main:app", --port, "{port}"].
    # It must listen on 127.0.0.1, at {port} or the variable PORT.
    command: [COMMAND]
    environment:
      GATEWAY_URL: "{entrypoint}"
      # REDIS_URL: "redis://127.0.0.1:{processes.redis.port}"
    annotations:
      SlimFaas/Function: true
      # It starts at the first call, and stops this many seconds after the last.
      SlimFaas/TimeoutSecondBeforeSetReplicasMin: 60
      # SlimFaas/DependsOn: processes:redis

# Programs that run all the time and get no calls: databases, emulators, a front end.
# processes:
#   redis:
#     command: [redis-server, --bind, 127.0.0.1, --port, "{port}"]
#     port: auto
