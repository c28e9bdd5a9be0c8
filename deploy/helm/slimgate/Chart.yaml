apiVersion: v2
name: slimgate
description: A gateway that wakes functions on demand and lets them sleep
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [gateway, scale-to-zero, serverless, mcp]
