#!/bin/sh
# Rebuilds obj/ and the case files of the programs in src/. Needs clang and LLVM 19.
set -eu
cd "$(dirname "$0")"
mkdir -p obj

# build STYLE NAME EXPECTATION CLANG-FLAG…
build() {
    style=$1 name=$2 expectation=$3
    shift 3
    for target in x86-64:x86_64-linux-gnu arm64:aarch64-linux-gnu; do
        isa=${target%:*} triple=${target#*:}
        ../llvm/statepoints.sh "src/$style.c" "$triple" 'default<O1>' "$@" |
            llc-19 -mtriple="$triple" -O2 -filetype=obj -o "obj/$name-$isa.o"
        place=$(../place.sh "$name-$isa.toml")
        cat >"$name-$isa.toml" <<CASE
# Written by build.sh from src/$style.c.
format = 1
object = "obj/$name-$isa.o"
runtime = "$style.runtime.toml"
args = [6]

[expect]
$expectation$place
CASE
    done
}

for source in src/*.c; do
    style=$(basename "$source" .c)
    build "$style" "$style" 'result = 21'
    build "$style" "${style}_faulty" 'finding = "missing-root"' -DFAULTY
done
