apiVersion: v2
name: nearby
description: Exact nearby search over objects that move, sharded and replicated
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [geospatial, search, raft, redis]
