# shellcheck shell=bash
# A test runs the handler that docs/reference/targets.md shows, and another a consumer on librdkafka, which pip fetches.
need "Python 3.10 or later" python3 python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'
need "pip" python3-pip python3 -m pip --version
