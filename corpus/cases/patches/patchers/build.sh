#!/bin/sh
# Rebuilds the patchers' objects. Needs clang; set CLANG to choose one.
set -eu
cd "$(dirname "$0")"

build() {
    isa=$1
    shift
    for source in patchers.c publish.cpp cache.cpp; do
        "${CLANG:-clang-19}" "$@" -O2 -nostdlibinc -fstack-protector-all -fno-ident \
            -fno-exceptions -c "$source" -o "${source%.*}-$isa.o"
    done
}

build arm --target=armv7a-linux-gnueabihf -marm
build arm64 --target=aarch64-linux-gnu -moutline-atomics
build x86-64 --target=x86_64-linux-gnu
