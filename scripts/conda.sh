#!/usr/bin/env bash
# Installs the servers that Debian lacks from conda-forge into the user's cache folder, unless they are there.
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}
[[ $(uname) != Darwin ]] || cache=$HOME/Library/Caches

# need NAME FOLDER PACKAGE VARIABLE PROGRAM: VARIABLE, if it is set, names a folder that has PROGRAM already.
need() {
	local name=$1 folder=$cache/spillway/$2 package=$3 variable=$4 program=$5
	give_up() {
		echo "$1 The tests need $name. Install micromamba and run this again, or set $variable to the folder that" \
			"holds its $program, with what that needs on PATH. 'make test-short' needs only Go." >&2
		exit 1
	}
	if [[ -n ${!variable:-} ]]; then
		[[ -x ${!variable}/$program ]] || give_up "$variable is ${!variable}, which has no $program."
		return
	fi
	# The mark is made last, so that an interrupted installation is made again.
	[[ ! -f $folder/installed ]] || return 0
	command -v micromamba >/dev/null || give_up "This machine has no micromamba."
	echo "Installing $name into $folder"
	rm -rf "$folder"
	micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$package" || give_up "micromamba could not install $name."
	touch "$folder/installed"
}

need "RabbitMQ 4.2" rabbitmq-4.2 rabbitmq-server=4.2 TEST_RABBITMQ4 rabbitmq-server
# 4.18 takes no write for 15 s after its first.
need "SeaweedFS 4.09" seaweedfs-4.09 seaweedfs=4.09 TEST_SEAWEEDFS weed
