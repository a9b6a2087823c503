# PostgreSQL and two gateways. Run deploy/make-secrets first; docs/deployment.md has the steps.
name: wikigate

x-gateway: &gateway
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 20s
  secrets: [token, wiki_key, tls_cert, tls_key]
  depends_on:
    postgres: { condition: service_healthy }
  healthcheck:
    test: [CMD, wikigate, status]
    interval: 10s
    timeout: 5s
    start_period: 30s

x-settings: &settings
  WIKIGATE_DATABASE: postgres://wikigate@postgres/wikigate
  PGPASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
  WIKIGATE_TLS_CERT: /run/secrets/tls_cert
  WIKIGATE_TLS_KEY: /run/secrets/tls_key
  WIKIGATE_CA_FILE: /run/secrets/tls_cert
  WIKIGATE_TOKEN_FILE: /run/secrets/token
  WIKIGATE_WIKI: 0.0.0.0:7321
  WIKIGATE_WIKI_KEY_FILE: /run/secrets/wiki_key
  # A connection to a port that is published on loopback comes from the network's own first address.
  WIKIGATE_WIKI_PEERS: 172.30.73.1

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: wikigate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=wikigate]
      interval: 5s
      retries: 12

  gate1:
    <<: *gateway
    environment: { <<: *settings, WIKIGATE_REPLICA: gate1 }
    ports: ["127.0.0.1:7380:7380", "127.0.0.1:7321:7321"]

  gate2:
    <<: *gateway
    environment: { <<: *settings, WIKIGATE_REPLICA: gate2 }
    ports: ["127.0.0.1:7381:7380", "127.0.0.1:7331:7321"]

networks:
  default:
    ipam:
      config: [{ subnet: 172.30.73.0/24, gateway: 172.30.73.1 }]

volumes:
  postgres:

secrets:
  token: { file: secrets/token }
  wiki_key: { file: secrets/wiki_key }
  tls_cert: { file: secrets/cert.pem }
  tls_key: { file: secrets/key.pem }
