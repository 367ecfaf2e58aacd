# A lab on one server. See docs/lab.md. Copy env.example to .env, fill it in, then: docker compose up -d
name: pinnweb

x-pinnweb: &pinnweb
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  environment:
    DATABASE_URL: postgresql://pinnweb:${DATABASE_PASSWORD:?set it in .env}@database/pinnweb
    REDIS_URL: redis://broker:6379/0
    PINNWEB_HOME: /data
    PINNWEB_URL: https://${DOMAIN:?set it in .env}
  volumes:
    - data:/data
  depends_on:
    database:
      condition: service_healthy
    broker:
      condition: service_started

services:
  proxy:
    image: caddy:2
    command: ["caddy", "reverse-proxy", "--from", "${DOMAIN:?set it in .env}", "--to", "web:8000"]
    restart: unless-stopped
    ports: ["80:80", "443:443"]
    volumes:
      - certificates:/data

  web:
    <<: *pinnweb
    command: ["serve", "--no-worker", "--host", "0.0.0.0", "--port", "8000"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      interval: 30s

  worker:
    <<: *pinnweb
    command: ["worker", "--device", "cpu"]

  gpu-worker:
    <<: *pinnweb
    command: ["worker", "--device", "cuda:0"]
    profiles: ["gpu"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: ["gpu"]

  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: pinnweb
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "pinnweb"]
      interval: 5s
      retries: 20

  broker:
    image: redis:7
    command: ["redis-server", "--save", ""]  # Its messages only wake workers, so nothing needs keeping.
    restart: unless-stopped

volumes:
  certificates:
  data:
  database:
