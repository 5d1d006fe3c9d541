# shellcheck shell=bash
need "Redis" redis-server sh -c 'command -v redis-server && command -v redis-cli'
