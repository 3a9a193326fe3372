# nginx, two replicas and PostgreSQL, on http://127.0.0.1:8080. Put POSTGRES_PASSWORD and JWT_SECRET in .env first.
# For an upgrade that changes the store's format, stop both replicas first. docs/operations.md has the commands.
name: agui-gateway

x-gateway: &gateway
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  command: [--config, /etc/agui-gateway/gateway.toml]
  environment:
    DATABASE_URL: postgres://agui:${POSTGRES_PASSWORD:?set it in .env}@postgres/agui?sslmode=disable
    JWT_SECRET: ${JWT_SECRET:?set it in .env}
  volumes:
    - ./gateway.toml:/etc/agui-gateway/gateway.toml:ro
  depends_on:
    postgres:
      condition: service_healthy
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  # Longer than `server.drain`.
  stop_grace_period: 35s

services:
  nginx:
    image: nginx:1.28-alpine
    ports:
      - 127.0.0.1:8080:80
    volumes:
      - ../nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on: [gateway-1, gateway-2]
    networks:
      default:
        ipv4_address: 172.28.80.10
    restart: unless-stopped

  # Fixed addresses, because nginx looks the names up only when it starts.
  gateway-1:
    <<: *gateway
    networks:
      default:
        ipv4_address: 172.28.80.11

  gateway-2:
    <<: *gateway
    networks:
      default:
        ipv4_address: 172.28.80.12

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: agui
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - threads:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=agui]
      interval: 2s
      retries: 30
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: 172.28.80.0/24
          ip_range: 172.28.80.128/25

volumes:
  threads:
