name: weirmq

services:
  weirmq:
    build: ..
    image: weirmq
    environment:
      # Anyone who can reach the port may connect, so it is published on loopback only.
      WEIRMQ_AUTH__ALLOW_ANONYMOUS: "true"
    ports:
      - "127.0.0.1:1883:1883"
      - "127.0.0.1:18083:18083"
    volumes:
      - data:/var/lib/weirmq
      - ./weirmq.toml:/etc/weirmq/weirmq.toml:ro
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges"]
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.17.0
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - metrics:/prometheus
      - ../packaging/prometheus:/etc/prometheus:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges"]
    restart: unless-stopped

volumes:
  data:
  metrics:
