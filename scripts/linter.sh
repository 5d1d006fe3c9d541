#!/usr/bin/env bash
# linter.sh VERSION FOLDER installs golangci-lint as FOLDER/bin/golangci-lint, unless it is there.
set -euo pipefail
version=$1 folder=$2

[[ -x $folder/bin/golangci-lint ]] && exit 0
if command -v micromamba >/dev/null && micromamba create -q -y -p "$folder" -c conda-forge "golangci-lint=$version"; then
	exit 0
fi
echo "Building golangci-lint $version; this takes a few minutes, once."
GOBIN=$folder/bin GOGC=400 go install -ldflags='-s -w' "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
