# Three nodes on one Docker host. From the root of the repository:
#
#   docker build --file deploy/Dockerfile --target queue --tag plainsail-queue .
#   export CLUSTER_SECRET=$(docker run --rm plainsail-queue cluster secret) OPS_PASSWORD=...
#   docker compose --file deploy/cluster.compose.yaml up --detach
#
# Keep the secret, as every later `up` needs the same.
name: plainsail

x-settings: &settings
  PLAINSAIL_QUEUE_CLUSTER: a:5680,b:5680,c:5680
  PLAINSAIL_QUEUE_CLUSTER_LISTEN: 0.0.0.0:5680
  PLAINSAIL_QUEUE_CLUSTER_SECRET: /run/secrets/cluster
  PLAINSAIL_QUEUE_USERS: '[{"name": "ops", "password_file": "/run/secrets/ops"}]'

x-node: &node
  image: plainsail-queue
  environment: *settings
  secrets: [cluster, ops]
  restart: unless-stopped
  stop_grace_period: 60s
  ulimits:
    nofile: 131072

services:
  a:
    <<: *node
    command: [serve, --node, "a:5680"]
    volumes: ["a:/data"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
  b:
    <<: *node
    command: [serve, --node, "b:5680"]
    volumes: ["b:/data"]
    ports: ["127.0.0.1:5682:5672", "127.0.0.1:15682:15672"]
  c:
    <<: *node
    command: [serve, --node, "c:5680"]
    volumes: ["c:/data"]
    ports: ["127.0.0.1:5692:5672", "127.0.0.1:15692:15672"]

volumes:
  a:
  b:
  c:

secrets:
  cluster:
    environment: CLUSTER_SECRET
  ops:
    environment: OPS_PASSWORD
