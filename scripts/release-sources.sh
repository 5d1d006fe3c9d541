#!/usr/bin/env bash
# Prints a folder with the source of each commit in scripts/releases, a line each.
# The folders keep their names, so that Go's build cache knows them next time.
set -euo pipefail
cd "$(dirname "$0")/.."
cache=${XDG_CACHE_HOME:-$HOME/.cache}/spillway/releases
mkdir -p "$cache"

grep '^[0-9a-f]' scripts/releases | while read -r commit; do
	if [[ ! -d $cache/$commit ]]; then
		if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
			echo "This check needs the released commit $commit. Run it in a clone with its whole history: git fetch --unshallow" >&2
			exit 1
		fi
		partial=$(mktemp -d "$cache/partial.XXXXXX")
		git archive "$commit" | tar -x -C "$partial"
		mv "$partial" "$cache/$commit"
	fi
	echo "$cache/$commit"
done
