# A database, the dashboard, and any number of workers. See docs/workers.md.
#
#   export POSTGRES_PASSWORD=...            # or put it in .env; there is no default
#   STUDY=digits docker compose --profile cpu up --scale worker=4
#   STUDY=cifar100-fedavgm docker compose --profile gpu up

x-hpo: &hpo
  build: .
  init: true
  environment:
    HPO_STORAGE: postgresql://hpo@database/hpo
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for the database}
  depends_on:
    database:
      condition: service_healthy

x-worker: &worker
  <<: *hpo
  command: [run, --study, "${STUDY:-digits}", --sampler, "${SAMPLER:-grid}"]
  volumes:
    - data:/data
    - ${STUDY_DIR:-./examples}:/work:ro # where a STUDY that is a file is looked for
  stop_grace_period: 2m # for the last checkpoint
  restart: on-failure:3

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: hpo
      POSTGRES_DB: hpo
      POSTGRES_PASSWORD: *password
    command: [postgres, -c, max_connections=300]
    volumes:
      - database:/var/lib/postgresql/data
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    healthcheck:
      # Over TCP, because the server that sets the volume up listens on a socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, hpo, -d, hpo]
      interval: 2s
      retries: 30
    restart: unless-stopped

  dashboard:
    <<: *hpo
    command: [dashboard, --host, 0.0.0.0, --port, "8080"]
    ports:
      - 127.0.0.1:${DASHBOARD_PORT:-8080}:8080
    restart: unless-stopped

  worker:
    <<: *worker
    profiles: [cpu]

  gpu-worker: # starts one worker for each GPU
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

volumes:
  database:
  data:
