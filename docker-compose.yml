x-common: &common
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - &data ${DATA_FOLDER:-./data}:/data:ro

services:
  pcastream:
    <<: *common
    ports:
      - "127.0.0.1:${PORT:-8000}:8000"
    environment:
      # The port is published on loopback alone. Set a key before you publish it further.
      PCASTREAM_AUTH: "off"
      PCASTREAM_API_KEY: ${PCASTREAM_API_KEY:-}
      PCASTREAM_MEMORY: ${PCASTREAM_MEMORY:-}
      PCASTREAM_SCHEDULER: ${PCASTREAM_SCHEDULER:-}
    volumes:
      - *data
      - workspace:/workspace
      - output:/output

  # PCASTREAM_SCHEDULER=tcp://scheduler:8786 docker compose --profile cluster up
  scheduler:
    <<: *common
    profiles: [cluster]
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    healthcheck:
      disable: true

  worker:
    <<: *common
    profiles: [cluster]
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --no-dashboard]
    depends_on: [scheduler]
    deploy:
      replicas: 2
    healthcheck:
      disable: true

volumes:
  workspace:
  output:
