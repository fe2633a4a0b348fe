# A Paraph cluster. Its settings come from .env: see deploy/env.example and docs/cluster.md.
name: paraph

x-build: &build
  context: .
  dockerfile: deploy/Dockerfile
  args:
    EXTRAS: ${PARAPH_EXTRAS:-}

x-paraph: &paraph
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-broker: &broker
  PARAPH_BROKER: redis://:${PARAPH_REDIS_PASSWORD:?see deploy/env.example}@${PARAPH_SERVER:-redis}:${PARAPH_REDIS_PORT:-6379}/0
  PARAPH_STORE: s3://paraph
  PARAPH_LEASE_SECONDS: ${PARAPH_LEASE_SECONDS:-}

x-client: &client
  <<: *paraph
  environment: &store
    <<: *broker
    AWS_ENDPOINT_URL: http://${PARAPH_SERVER:-minio}:${PARAPH_MINIO_PORT:-9000}
    AWS_ACCESS_KEY_ID: ${PARAPH_MINIO_USER:-paraph}
    AWS_SECRET_ACCESS_KEY: ${PARAPH_MINIO_PASSWORD:?see deploy/env.example}
    PARAPH_CACHE_MIB: ${PARAPH_CACHE_MIB:-}
  depends_on:
    redis: {condition: service_healthy}
    minio: {condition: service_healthy}

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 30s

services:
  redis:
    image: ${PARAPH_REDIS_IMAGE:-redis:8.8-alpine}
    # The image leaves root by itself only when its command is redis-server.
    user: redis
    # The password goes in through standard input: the host's process list shows a container's arguments.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        port ${PARAPH_REDIS_PORT:-6379}
        requirepass "$$REDISCLI_AUTH"
        dir /data
        appendonly yes
        save ""
        maxmemory-policy noeviction
        $$MORE_SETTINGS
        END
    environment:
      REDISCLI_AUTH: ${PARAPH_REDIS_PASSWORD:?see deploy/env.example}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "redis-cli $$CLIENT_OPTIONS -p ${PARAPH_REDIS_PORT:-6379} ping | grep -q PONG"]
    ports: ["${PARAPH_LISTEN:-127.0.0.1}:${PARAPH_REDIS_PORT:-6379}:${PARAPH_REDIS_PORT:-6379}"]
    volumes: ["redis:/data"]
    restart: unless-stopped

  minio:
    # MinIO is archived. Silo is a maintained fork with the same command and variables.
    image: ${PARAPH_MINIO_IMAGE:-pgsty/silo:RELEASE.2026-09-03T13-18-01Z}
    command: [server, --quiet, --certs-dir, /tls, --address, "0.0.0.0:${PARAPH_MINIO_PORT:-9000}", /data]
    environment:
      MINIO_ROOT_USER: ${PARAPH_MINIO_USER:-paraph}
      MINIO_ROOT_PASSWORD: ${PARAPH_MINIO_PASSWORD:?see deploy/env.example}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
      # By default, deleted scans stay in the trash directory for five minutes.
      MINIO_API_DELETE_CLEANUP_INTERVAL: 1s
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:${PARAPH_MINIO_PORT:-9000}/minio/health/cluster"]
    ports: ["${PARAPH_LISTEN:-127.0.0.1}:${PARAPH_MINIO_PORT:-9000}:${PARAPH_MINIO_PORT:-9000}"]
    volumes: ["minio:/data"]
    restart: unless-stopped

  # The Runs page reads the store, and submits retries.
  flower:
    <<: *client
    build: *build
    command: [flower, --listen, 0.0.0.0, --port, "${PARAPH_FLOWER_PORT:-5555}", --folder, /data]
    environment:
      <<: *store
      PARAPH_FLOWER_USER: ${PARAPH_FLOWER_USER:-paraph}
      PARAPH_FLOWER_PASSWORD: ${PARAPH_FLOWER_PASSWORD:?see deploy/env.example}
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:${PARAPH_FLOWER_PORT:-5555}/healthcheck")
    ports: ["${PARAPH_LISTEN:-127.0.0.1}:${PARAPH_FLOWER_PORT:-5555}:${PARAPH_FLOWER_PORT:-5555}"]
    volumes: ["flower:/data"]
    restart: unless-stopped

  # docker compose up --detach --scale worker=8
  worker:
    <<: *client
    build: *build
    command: [worker, --concurrency, "${PARAPH_PROCESSES:-1}"]
    # A machine's workers share one cache, so that it fetches each object once.
    environment:
      <<: *store
      TMPDIR: /data
      # With 1, whoever can submit a run can execute code in this container.
      PARAPH_ALLOW_USER_CODE: ${PARAPH_ALLOW_USER_CODE:-0}
      PARAPH_TASK_TIMEOUT: ${PARAPH_TASK_TIMEOUT:-}
      PARAPH_DEVICE: ${PARAPH_DEVICE:-}
    volumes: ["cache:/data"]
    # On SIGTERM a worker finishes its steps. One that is killed instead costs them a lease and an attempt.
    stop_grace_period: 5m
    restart: unless-stopped

  # docker compose run --rm orchestrator status
  orchestrator:
    <<: *client
    # It must have the workers' code. An image of its own would be left behind by `up --build`.
    image: ${COMPOSE_PROJECT_NAME}-worker
    pull_policy: never
    profiles: [orchestrator]
    command: [demo, --out, /out]
    environment:
      <<: *store
      # The owner of the runs. Inside the container, everyone has the same login name.
      PARAPH_USER: ${PARAPH_USER:-${USER:-}}
    volumes:
      # Made by Docker, the directory would belong to root.
      - {type: bind, source: ./out, target: /out, bind: {create_host_path: false}}

volumes:
  redis:
  minio:
  flower:
  cache:
