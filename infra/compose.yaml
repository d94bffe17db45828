# One zone on one machine, for trying Berth out. Every port is published on loopback only.
name: berth

x-berth: &berth
  image: berth:0.1.0
  pull_policy: never
  environment: &environment
    BERTH_BOOTSTRAP: kafka:19092
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true

x-service: &service
  <<: *berth
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    topics: {condition: service_completed_successfully}

x-healthcheck: &healthcheck
  test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9100/readyz')"]
  interval: 10s
  timeout: 5s
  start_period: 5m  # the first start compiles the engine

x-reconciler: &reconciler
  <<: *service
  command: [reconciler, --zone=default, --state=/var/lib/berth/state, --host=0.0.0.0, --port=9100]
  healthcheck: *healthcheck

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      start_period: 1m

  # It builds the image that the others use.
  topics:
    <<: *berth
    build: {context: .., dockerfile: infra/Dockerfile}
    pull_policy: build
    command: [topics, --zone=default, --create]
    depends_on:
      kafka: {condition: service_healthy}

  agent:
    <<: *service
    command: [agent, --zone=default, --state=/var/lib/berth/state, --host=0.0.0.0, --port=9100]
    healthcheck: *healthcheck
    volumes: ["agent:/var/lib/berth"]

  reconciler-1:
    <<: *reconciler
    volumes: ["reconciler-1:/var/lib/berth"]

  reconciler-2:
    <<: *reconciler
    volumes: ["reconciler-2:/var/lib/berth"]

  # Plain HTTP is safe here only because its port is published on loopback.
  gateway:
    <<: *service
    command:
      [gateway, --zone=default, --state=/var/lib/berth/state, --host=0.0.0.0, --port=9100,
       --api-host=0.0.0.0, --api-port=6067, --behind-tls-proxy]
    healthcheck: *healthcheck
    ports: ["127.0.0.1:6067:6067"]
    volumes: ["gateway:/var/lib/berth"]

  observer:
    <<: *service
    command: [observer, --zone=default, --state=/var/lib/berth/state, --host=0.0.0.0, --port=9100]
    environment:
      <<: *environment
      BERTH_DASHBOARD_TOKEN: ${BERTH_DASHBOARD_TOKEN:?make one with openssl rand -hex 16}
    healthcheck: *healthcheck
    ports: ["127.0.0.1:6066:9100"]
    volumes: ["observer:/var/lib/berth"]

  job-scheduler:
    <<: *service
    profiles: [jobs]
    command: [jobs, scheduler, --zone=default, --state=/var/lib/berth/state, --host=0.0.0.0, --port=9100]
    volumes: ["job-scheduler:/var/lib/berth"]

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/berth.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/berth.yaml:ro
      - ./grafana/berth.json:/etc/grafana/dashboards/berth.json:ro
      - grafana:/var/lib/grafana

volumes:
  kafka:
  agent:
  reconciler-1:
  reconciler-2:
  gateway:
  observer:
  job-scheduler:
  prometheus:
  grafana:
