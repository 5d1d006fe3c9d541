# shellcheck shell=bash
need "RabbitMQ's server" rabbitmq-server test -x /usr/lib/rabbitmq/bin/rabbitmq-server
