#!/bin/sh
# Rebuilds decoders.o.
set -eu
cd "$(dirname "$0")"
clang-19 --target=armv7a-linux-gnueabihf -marm -O2 -ffreestanding -fno-ident -c decoders.c -o decoders.o
