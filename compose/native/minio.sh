# shellcheck shell=bash
# MinIO from conda-forge, with one bucket.

minio_port=$((first_port + 8))
minio_bucket=centrifuge
minio_user=centrifuge
minio_password=centrifuge-minio-password

minio_install() { from_conda minio minio-server; }

minio_start() {
  mkdir -p "data/$minio_bucket"
  MINIO_UPDATE=off MINIO_BROWSER=off MINIO_SCANNER_SPEED=slowest \
    MINIO_ROOT_USER=$minio_user MINIO_ROOT_PASSWORD=$minio_password \
    detach "$tools/minio/bin/minio" server --quiet --certs-dir certs --address "127.0.0.1:$minio_port" data
}

minio_ready() { fetch "$minio_port/minio/health/cluster"; }

minio_env() {
  exported S3_ENDPOINT "http://127.0.0.1:$minio_port" \
    S3_BUCKET "$minio_bucket" \
    AWS_ACCESS_KEY_ID "$minio_user" \
    AWS_SECRET_ACCESS_KEY "$minio_password" \
    AWS_REGION us-east-1 \
    AWS_EC2_METADATA_DISABLED true
}
