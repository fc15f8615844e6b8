#!/bin/sh
# Rebuilds obj/ from src/. Needs LLVM 19.
set -eu
cd "$(dirname "$0")"
mkdir -p obj
for target in arm:armv7-linux-gnueabihf thumb-arm:armv7-linux-gnueabihf arm64:aarch64-linux-gnu x86-64:x86_64-linux-gnu; do
    llvm-mc-19 -triple="${target#*:}" -filetype=obj "src/${target%:*}.s" -o "obj/${target%:*}.o"
done
