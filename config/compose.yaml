# alloclog beside a PostgreSQL that other programs on this machine can reach. Put the variables in config/.env:
#
#   POSTGRES_PASSWORD=...      # It goes into a URL, so use letters and digits: openssl rand -hex 16
#   NOMAD_ADDR=https://nomad.example.com:4646
#   NOMAD_TOKEN=...            # If ACLs are on.
#
# It takes the ports 5432 and 9464 on loopback, so change the first if this machine has a PostgreSQL of its own.
#
#   docker compose --file config/compose.yaml up --detach
#   docker compose --file config/compose.yaml exec alloclog alloclog ls
name: alloclog

services:
  alloclog:
    build: ..
    image: localhost/alloclog
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      ALLOCLOG_DATABASE_URL: postgresql://alloclog:${POSTGRES_PASSWORD:?}@postgres/alloclog
      # Those without a value are passed on if they are set.
      ALLOCLOG_WEB_TOKEN:
      ALLOCLOG_WEBHOOK_URL:
      NOMAD_ADDR:
      NOMAD_TOKEN:
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - data:/var/lib/alloclog
      # For other schedulers or several clusters. The file needs listen = "0.0.0.0:9464", for the health check.
      # - /etc/alloclog:/etc/alloclog:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s

  postgres:
    image: docker.io/library/postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: alloclog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256mb
    healthcheck:
      # Over TCP, since the server that first creates the database answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=alloclog]
      interval: 5s
      start_period: 60s

volumes:
  data:
  postgres:
