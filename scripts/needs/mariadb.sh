# shellcheck shell=bash
need "MariaDB's server (mariadbd)" mariadb-server-core env PATH="$PATH:/usr/sbin" sh -c 'command -v mariadbd'
need "MariaDB's my_print_defaults" mariadb-client-core command -v my_print_defaults
