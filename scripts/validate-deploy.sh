#!/usr/bin/env bash
# Checks the files in deploy/ and the release configuration, without a Docker engine or a cluster.
# It needs Docker Compose, goreleaser, and kubernetes-validate from PyPI.
set -euo pipefail
cd "$(dirname "$0")/.."

compose=(docker compose)
"${compose[@]}" version >/dev/null 2>&1 || compose=(docker-compose)
"${compose[@]}" -f deploy/compose.yaml config --quiet
kubernetes-validate --strict deploy/kubernetes/*.yaml
goreleaser check
