# The whole stack on one machine, set up from payrate.yml. See docs/operations/deploy.md.

x-server: &server
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  depends_on:
    init: {condition: service_completed_successfully}

x-payrate: &payrate
  <<: *server
  build: .
  init: true
  read_only: true
  cap_drop: [ALL]
  # payrate takes up to 15 s to finish the requests in hand.
  stop_grace_period: 20s
  environment:
    PAYRATE_CONFIG_FILE: /payrate/secrets/payrate.yml
    PAYRATE_REDIS_URL: unix:///payrate/redis/redis.sock
  volumes:
    - secrets:/payrate/secrets:ro
    - redis-socket:/payrate/redis
  depends_on:
    init: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  # Makes the credentials once, and the configs of the other services at every start.
  init:
    build: .
    network_mode: none
    entrypoint: [python, /payrate/init.py]
    command: [/payrate/payrate.yml, /payrate/secrets, /payrate/generated]
    volumes:
      - ./.ci/compose_init.py:/payrate/init.py:ro
      - ./payrate.yml:/payrate/payrate.yml:ro
      - secrets:/payrate/secrets
      - generated:/payrate/generated
      - redis-socket:/payrate/redis

  # No network, so no password: only a container that mounts the socket can reach it.
  redis:
    <<: *server
    image: redis:8.10.1
    network_mode: none
    command: >-
      redis-server --port 0 --unixsocket /payrate/redis/redis.sock --unixsocketperm 666
      --dir /data --appendonly yes --appendfsync always --maxmemory-policy noeviction
    healthcheck:
      test: [CMD, redis-cli, -e, -s, /payrate/redis/redis.sock, ping]
      interval: 2s
      start_period: 5m
    volumes:
      - redis-socket:/payrate/redis
      - redis-data:/data

  # It has both roles because its port also shows the status page, and --role=ingest serves no reports.
  sidecar:
    <<: *payrate
    command: [serve, --role=all]
    ports: ["127.0.0.1:9810:9810"]

  exporter:
    <<: *payrate
    command: [serve, --role=export]

  prometheus:
    <<: *server
    image: prom/prometheus:v3.13.2
    command:
      - --config.file=/payrate/generated/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://127.0.0.1:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - generated:/payrate/generated:ro
      - prometheus-data:/prometheus

  alertmanager:
    <<: *server
    image: prom/alertmanager:v0.34.0
    command:
      - --config.file=/payrate/generated/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - generated:/payrate/generated:ro
      - alertmanager-data:/alertmanager

  grafana:
    <<: *server
    image: grafana/grafana:13.1.3
    environment:
      GF_PATHS_PROVISIONING: /payrate/generated/grafana
      GF_SECURITY_ADMIN_PASSWORD__FILE: /payrate/secrets/grafana
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /payrate/generated/dashboards/overview.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - secrets:/payrate/secrets:ro
      - generated:/payrate/generated:ro
      - grafana-data:/var/lib/grafana

  demo:
    <<: *payrate
    profiles: [demo]
    command: [demo, "--send-to=http://sidecar:9810"]
    depends_on: [sidecar]

volumes:
  secrets:
  generated:
  redis-socket:
  redis-data:
  prometheus-data:
  alertmanager-data:
  grafana-data:
