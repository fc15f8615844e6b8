#!/bin/sh
# Rebuilds obj/ from src/. Needs LLVM 19.
set -eu
cd "$(dirname "$0")"
mkdir -p obj
assemble() { llvm-mc-19 -filetype=obj -triple="$1" "src/$2.s" -o "obj/$3.o"; }
assemble armv7-linux-gnueabihf arm arm
assemble thumbv7-linux-gnueabihf arm thumb-arm
assemble aarch64-linux-gnu arm64 arm64
assemble x86_64-linux-gnu x86-64 x86-64
