# shellcheck shell=bash
need "PgBouncer" pgbouncer env PATH="$PATH:/usr/sbin" sh -c 'command -v pgbouncer'
