#!/bin/sh
# Rebuilds the objects with patchable sites. Needs llc; set LLC to choose one.
set -eu
cd "$(dirname "$0")"
"${LLC:-llc-19}" -O2 -filetype=obj -mtriple=aarch64-linux-gnu sites.ll -o sites-arm64.o
"${LLC:-llc-19}" -O2 -filetype=obj -mtriple=x86_64-linux-gnu sites.ll -o sites-x86-64.o
