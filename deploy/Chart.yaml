apiVersion: v2
name: ae-grpc
description: A gRPC proxy for Google's AlphaEvolve, and a pool of sandboxed workers
type: application
version: 0.1.0
appVersion: 0.2.0.dev0
kubeVersion: ">=1.25.0-0"
