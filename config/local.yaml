# slimgate local up -f config/local.yaml
# curl http://127.0.0.1:30020/function/files/
schemaVersion: 1
name: sample

cluster:
  nodes: 1 # 3 runs a replicated store
  entrypointPort: 30020
  nodeLogLevel: Warning

processPorts:
  from: 5000
  to: 5099

state:
  mode: ephemeral

settings:
  SlimGate__MaxWaitingCallsPerFunction: 256

functions:
  # Serves this folder. It starts at the first call, and stops 30 seconds after the last.
  files:
    command: [python3, -m, http.server, --bind, 127.0.0.1, "{port}"]
    workingDirectory: .
    environment:
      PYTHONUNBUFFERED: 1
    annotations:
      SlimFaas/Function: true
      SlimFaas/TimeoutSecondBeforeSetReplicasMin: 30
    health:
      path: /
      periodSeconds: 10

  # Something that you start yourself, such as a server under a debugger.
  billing:
    urls: ["http://127.0.0.1:8080"]
    annotations:
      SlimFaas/DefaultVisibility: Private

jobs:
  # curl --json '{"Args": ["world"]}' http://127.0.0.1:30020/job/greet
  greet:
    command: [echo, Hello]
    annotations:
      SlimFaas/Job: true
      SlimFaas/NumberParallelJob: 2
