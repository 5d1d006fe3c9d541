#!/usr/bin/env bash
# Checks the Compose file and the release configuration, without a Docker engine.
# It needs Docker Compose and goreleaser. try-deploy.sh runs the image and the Kubernetes files.
set -euo pipefail
cd "$(dirname "$0")/.."

compose=(docker compose)
"${compose[@]}" version >/dev/null 2>&1 || compose=(docker-compose)
"${compose[@]}" -f deploy/compose.yaml config --quiet
goreleaser check
