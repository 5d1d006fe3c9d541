# shellcheck shell=bash
# A test runs the handler that docs/reference/targets.md shows.
need "Python 3" python3 command -v python3
