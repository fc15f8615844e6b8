#!/bin/sh
# statepoints.sh SOURCE TRIPLE [PASSES [CLANG-FLAG…]] prints SOURCE as LLVM IR with statepoints.
# SOURCE is IR, or C that uses src/gc.h. PASSES run first, on C only.
set -eu
source=$1 triple=$2 passes=${3:-'default<O2>'}
shift $(($# < 3 ? $# : 3))
case $source in
*.c)
    # Marking address space 1 as non-integral keeps the optimiser from hiding references.
    clang-19 --target="$triple" -O1 -Xclang -disable-llvm-passes -fomit-frame-pointer -fexceptions \
        -fno-ident -S -emit-llvm "$@" "$source" -o - |
        sed -E -e '/^target datalayout/s/"$/-ni:1"/' \
            -e '/^define /s/( personality .*| !dbg ![0-9]+)? \{$/ gc "statepoint-example"&/' |
        opt-19 -S -passes="$passes,rewrite-statepoints-for-gc"
    ;;
*) opt-19 -S -passes=rewrite-statepoints-for-gc <"$source" ;;
esac
