# Three nodes and a router on one host. docs/kubernetes.md says how to make the two secrets.
name: nearby

x-server: &server
  image: localhost/nearby:0.1.0
  # Only the router's service builds it.
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 30s
  environment:
    NEARBY_SEEDS: node1:7420,node2:7420,node3:7420
    NEARBY_GRPC: 0.0.0.0:7420
    NEARBY_HTTP: 0.0.0.0:7421
    NEARBY_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  secrets: [cluster-secret]

services:
  node1:
    <<: *server
    command: node --data-dir /data --advertise node1:7420
    volumes: [node1:/data]
  node2:
    <<: *server
    command: node --data-dir /data --advertise node2:7420
    volumes: [node2:/data]
  node3:
    <<: *server
    command: node --data-dir /data --advertise node3:7420
    volumes: [node3:/data]
  router:
    <<: *server
    build: .
    command: router --resp 0.0.0.0:7422 --tokens-file /run/secrets/tokens
    secrets: [cluster-secret, tokens]
    # Add --tls-cert and --tls-key before publishing these beyond this host.
    ports: ["127.0.0.1:7420-7422:7420-7422"]

volumes:
  node1:
  node2:
  node3:

secrets:
  cluster-secret: {file: secrets/cluster-secret}
  tokens: {file: secrets/tokens}
