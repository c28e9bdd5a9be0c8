# slimgate serve -f config/serve.yaml
# curl http://127.0.0.1:5000/function/shop/
settings:
  SlimGate__Port: 5000

functions:
  # Each call goes to the replica that has the fewest open.
  shop:
    urls:
      - http://127.0.0.1:8081
      - http://127.0.0.1:8082
    annotations:
      SlimFaas/PathsStartWithVisibility: Private:/admin
      SlimGate/MaxConcurrency: 100

  # For internal callers only, such as one with the token that `slimgate token` prints.
  ledger:
    urls: ["http://127.0.0.1:8083/v1"]
    annotations:
      SlimFaas/DefaultVisibility: Private
      SlimFaas/Configuration: '{"DefaultSync":{"HttpTimeout":30}}'
