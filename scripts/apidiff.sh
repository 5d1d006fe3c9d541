#!/usr/bin/env bash
# Fails if the exported Go API has changed in a way that breaks a program written against a release.
set -euo pipefail
cd "$(dirname "$0")/.."
version=v0.0.0-20261121134650-e1094eeca1b5
tools=${XDG_CACHE_HOME:-$HOME/.cache}/spillway/apidiff-$version
[[ -x $tools/apidiff ]] || GOBIN=$tools go install "golang.org/x/exp/cmd/apidiff@$version"

module=$(go list -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$tools/apidiff" -m -w "$work/now" "$module"
sources=$(bash scripts/release-sources.sh)
while read -r source; do
	(cd "$source" && "$tools/apidiff" -m -w "$work/released" "$module")
	# It exits 0 whatever it finds, and names each internal package that it leaves out.
	"$tools/apidiff" -m -incompatible "$work/released" "$work/now" >"$work/broken" 2>"$work/log" || { cat "$work/log" >&2; exit 1; }
	if [[ -s $work/broken ]]; then
		echo "These changes break programs written against release ${source##*/}. Keep the old API, and add to it:" >&2
		cat "$work/broken" >&2
		exit 1
	fi
	echo "The Go API is compatible with release ${source##*/}."
done <<<"$sources"
