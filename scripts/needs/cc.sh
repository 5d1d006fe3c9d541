# shellcheck shell=bash
# The race detector links with cgo.
need "A C compiler, with its library's headers" build-essential sh -c 'echo "#include <stdlib.h>" | cc -E -x c -'
need "Git" git command -v git
