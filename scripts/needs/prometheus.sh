# shellcheck shell=bash
need "Prometheus" prometheus command -v prometheus
need "promtool" "promtool prometheus" command -v promtool
