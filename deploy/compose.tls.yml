# This overlay on docker-compose.yml makes every connection use TLS. PARAPH_TLS is a directory with ca.crt and,
# where the servers run, server.crt and server.key.
#
# On the server lab-1, in the checkout ~/paraph:
#
#   deploy/make-certificates.sh ~/paraph-tls lab-1
#   chmod 644 ~/paraph-tls/server.key     # The containers have their own users. The directory stays private.
#   cat >> .env <<END
#   PARAPH_LISTEN=0.0.0.0
#   COMPOSE_FILE=docker-compose.yml:deploy/compose.tls.yml
#   PARAPH_TLS=$HOME/paraph-tls
#   END
#   docker compose up --detach --scale worker=4
#
# Docker's published ports bypass some host firewalls. If the server has a public address, set PARAPH_LISTEN to its
# address in the lab's network instead. On each other machine, in the checkout:
#
#   mkdir -p ~/paraph-tls && scp lab-1:paraph-tls/ca.crt ~/paraph-tls/
#   scp -p lab-1:paraph/.env .
#   printf 'PARAPH_SERVER=lab-1\nPARAPH_TLS=%s\n' ~/paraph-tls >> .env
#   docker compose up --detach --build --no-deps --scale worker=8 worker

x-authority: &authority
  type: bind
  source: ${PARAPH_TLS:?see deploy/env.example}/ca.crt
  target: /tls/ca.crt
  read_only: true
  bind: {create_host_path: false}

x-identity:
  - &certificate {<<: *authority, source: "${PARAPH_TLS}/server.crt", target: /tls/public.crt}
  - &key {<<: *authority, source: "${PARAPH_TLS}/server.key", target: /tls/private.key}

x-broker: &broker
  PARAPH_BROKER: rediss://:${PARAPH_REDIS_PASSWORD}@${PARAPH_SERVER:-redis}:${PARAPH_REDIS_PORT:-6379}/0
  PARAPH_CA_FILE: /tls/ca.crt

x-client: &client
  environment: &store
    <<: *broker
    AWS_ENDPOINT_URL: https://${PARAPH_SERVER:-minio}:${PARAPH_MINIO_PORT:-9000}
  volumes: [*authority]

services:
  redis:
    environment:
      MORE_SETTINGS: |
        port 0
        tls-port ${PARAPH_REDIS_PORT:-6379}
        tls-cert-file /tls/public.crt
        tls-key-file /tls/private.key
        tls-auth-clients no
      CLIENT_OPTIONS: --tls --insecure
    volumes: [*certificate, *key]

  minio:
    healthcheck:
      test: [CMD, curl, -fsSk, "https://127.0.0.1:${PARAPH_MINIO_PORT:-9000}/minio/health/cluster"]
    volumes: [*certificate, *key]

  flower:
    command: >-
      flower --listen 0.0.0.0 --port ${PARAPH_FLOWER_PORT:-5555} --folder /data
      --certificate /tls/public.crt --key /tls/private.key
    environment: *store
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import ssl, urllib.request as r;
          r.urlopen("https://127.0.0.1:${PARAPH_FLOWER_PORT:-5555}/healthcheck", context=ssl._create_unverified_context())
    volumes: [*authority, *certificate, *key]

  worker: *client
  orchestrator: *client
