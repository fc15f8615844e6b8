#!/bin/sh
# place.sh CASE [KEYS]: prints the lines that pin the case's finding, each after a line break.
# A rebuild keeps them, so a place that has moved fails until someone reads it and runs `--bless`.
set -eu
if [ -f "$1" ]; then
    awk "/^(${2:-function|offset|location}) = / { printf \"\\n%s\", \$0 }" "$1"
fi
