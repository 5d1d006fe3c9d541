#!/usr/bin/env bash
# Installs RabbitMQ 4.2 and its Erlang from conda-forge into the user's cache folder, unless they are there.
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}
[[ $(uname) != Darwin ]] || cache=$HOME/Library/Caches
folder=$cache/spillway/rabbitmq-4.2

give_up() {
	echo "$1 The tests need RabbitMQ 4 as well as 3. Install micromamba and run this again, or set TEST_RABBITMQ4 to" \
		"the folder that holds RabbitMQ 4's rabbitmq-server, with its Erlang on PATH. 'make test-short' needs only Go." >&2
	exit 1
}

if [[ -n ${TEST_RABBITMQ4:-} ]]; then
	[[ -x $TEST_RABBITMQ4/rabbitmq-server ]] || give_up "TEST_RABBITMQ4 is $TEST_RABBITMQ4, which has no rabbitmq-server."
	exit 0
fi
# The mark is made last, so that an interrupted installation is made again.
[[ ! -f $folder/installed ]] || exit 0
command -v micromamba >/dev/null || give_up "This machine has no micromamba."
echo "Installing RabbitMQ 4.2 into $folder"
rm -rf "$folder"
micromamba create -q -y -p "$folder" --override-channels -c conda-forge rabbitmq-server=4.2 || give_up "micromamba could not install RabbitMQ 4.2."
touch "$folder/installed"
