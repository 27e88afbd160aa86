# lakegate in front of MinIO, with its catalog in PostgreSQL. docs/install.md says how to make the .env file.
name: lakegate

services:
  lakegate:
    build: ../..
    ports:
      - 127.0.0.1:9000:9000
    environment:
      LAKEGATE_BACKING: s3://lake
      LAKEGATE_CATALOG: postgres://lakegate:${POSTGRES_PASSWORD:?}@postgres:5432/lakegate
      LAKEGATE_ROOT_ACCESS_KEY: ${LAKEGATE_ROOT_ACCESS_KEY:?}
      LAKEGATE_ROOT_SECRET_KEY: ${LAKEGATE_ROOT_SECRET_KEY:?}
      LAKEGATE_MASTER_KEY: ${LAKEGATE_MASTER_KEY:?}
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ALLOW_HTTP: "true"
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: lakegate
      AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?}
    volumes:
      - lakegate:/data
    depends_on:
      bucket:
        condition: service_completed_successfully
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s

  # MinIO publishes no port, so every write goes through the gateway.
  minio:
    image: &minio quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    command: server /data
    environment:
      MINIO_ROOT_USER: lakegate
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?}
    volumes:
      - minio:/data
    restart: unless-stopped

  bucket:
    image: *minio
    entrypoint: [sh, -c, "mc ready store && mc mb --ignore-existing store/lake"]
    environment:
      MC_HOST_store: http://lakegate:${MINIO_PASSWORD:?}@minio:9000
    depends_on:
      - minio

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: lakegate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=lakegate]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  lakegate:
  minio:
  postgres:
