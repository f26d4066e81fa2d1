# Two replicas behind nginx, with Valkey, PostgreSQL and ClickHouse.
# In this folder:  ./make-env && docker compose up --build --wait
name: toolweir

x-toolweir: &toolweir
  image: toolweir:0.1.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gateway: &gateway
  <<: *toolweir
  # Reaps whatever child processes leave behind.
  init: true
  # shutdown_delay + shutdown_timeout + 15 s to end children and flush the audit log.
  stop_grace_period: 45s
  ulimits:
    nofile: 262144
  # npx and uvx run programs from HOME, and Docker mounts a tmpfs with noexec unless told otherwise.
  tmpfs: ["/tmp:exec"]
  environment:
    HOME: /tmp
    TOOLWEIR_ADMIN_TOKEN: ${TOOLWEIR_ADMIN_TOKEN:?run ./make-env}
    TOOLWEIR_VIEWER_TOKEN: ${TOOLWEIR_VIEWER_TOKEN:?run ./make-env}
    TOOLWEIR_CLUSTER_SECRET: ${TOOLWEIR_CLUSTER_SECRET:?run ./make-env}
    VALKEY_PASSWORD: ${VALKEY_PASSWORD:?run ./make-env}
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-env}
    CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run ./make-env}
  # Your upstreams' credentials, for `{ env = "NAME" }`.
  env_file:
    - { path: upstreams.env, required: false }
  depends_on:
    clickhouse: { condition: service_healthy }
    postgres: { condition: service_healthy }
    valkey: { condition: service_healthy }

services:
  balancer:
    image: nginx:1.28-alpine
    restart: unless-stopped
    stop_grace_period: 45s
    # To serve other machines, add TLS to nginx.conf and drop the address.
    ports: ["127.0.0.1:8800:8080"]
    volumes: ["../nginx.conf:/etc/nginx/nginx.conf:ro"]
    # Docker's DNS forgets a stopped replica, and nginx would not start without its name.
    extra_hosts: ["gateway-1:172.29.88.11", "gateway-2:172.29.88.12"]
    networks:
      front: { ipv4_address: 172.29.88.10 }
    depends_on:
      gateway-1: { condition: service_healthy }
      gateway-2: { condition: service_healthy }

  gateway-1:
    <<: *gateway
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    # The `node` of its audit rows.
    hostname: gateway-1
    ports: ["127.0.0.1:8801:8801"]
    # The folder and not the file, whose mount would miss an editor's save.
    volumes: ["./config:/etc/toolweir:ro", "journal-1:/var/lib/toolweir"]
    networks:
      front: { ipv4_address: 172.29.88.11 }
      stores:

  gateway-2:
    <<: *gateway
    hostname: gateway-2
    ports: ["127.0.0.1:8802:8801"]
    volumes: ["./config:/etc/toolweir:ro", "journal-2:/var/lib/toolweir"]
    networks:
      front: { ipv4_address: 172.29.88.12 }
      stores:

  # An upstream to try things on. Remove it here and in config/toolweir.toml once you have your own.
  lab:
    <<: *toolweir
    command: [lab, --listen, "0.0.0.0:8810"]
    healthcheck: { disable: true }
    init: true
    networks: [front]

  valkey:
    image: valkey/valkey:9-alpine
    restart: unless-stopped
    command: [/etc/valkey.conf]
    configs: [{ source: valkey, target: /etc/valkey.conf }]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?run ./make-env}
    healthcheck:
      test: [CMD, valkey-cli, -e, ping]
      interval: 5s
    networks: [stores]

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: toolweir
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-env}
    healthcheck:
      # Over TCP, since the server that sets up a new volume answers on the socket alone.
      test: [CMD, pg_isready, --quiet, --host, 127.0.0.1, --username, toolweir]
      interval: 5s
      start_period: 1m
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [stores]

  clickhouse:
    image: clickhouse/clickhouse-server:26.8
    restart: unless-stopped
    stop_grace_period: 1m
    ulimits:
      nofile: 262144
    # Naming a user makes the image remove `default`, which has no password.
    environment:
      CLICKHOUSE_USER: gateway
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run ./make-env}
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      start_period: 1m
    volumes: ["clickhouse:/var/lib/clickhouse"]
    networks: [stores]

configs:
  # A file, since every user of the host can read a command's arguments. No disk: the replicas put back what it loses.
  valkey:
    content: |
      requirepass ${VALKEY_PASSWORD:?run ./make-env}
      save ""

networks:
  # The addresses are fixed because nginx looks the replicas up only once, and the replicas trust nginx's alone.
  front:
    ipam:
      config: [{ subnet: 172.29.88.0/24, ip_range: 172.29.88.128/25 }]
  stores:
    internal: true

volumes:
  journal-1:
  journal-2:
  postgres:
  clickhouse:
