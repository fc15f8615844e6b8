#!/bin/sh
# Rebuilds obj/ and the case files from src/. Needs clang and LLVM 19.
set -eu
cd "$(dirname "$0")"
mkdir -p obj

# write_case NAME ISA SOURCE ARGUMENT EXPECTATION HOW [KEYS]
# An expectation is a result, or FINDING@FUNCTION.
write_case() {
    case $5 in
    [0-9]*) expectation="result = $5" ;;
    *@*) expectation=$(printf 'finding = "%s"\nfunction = "%s"' "${5%@*}" "${5#*@}") ;;
    esac
    place=$(../place.sh "$1-$2.toml" 'offset|location')
    cat >"$1-$2.toml" <<CASE
# Written by build.sh from src/$3, with llc $6.
format = 1
isa = "$2"
object = "obj/$1-$2.o"
args = [$4]
${7:-}
[expect]
$expectation$place
CASE
}

# statepoints SOURCE ARGUMENT EXPECTATION LLC-FLAG…
statepoints() {
    source=$1 argument=$2 expected=$3
    shift 3
    for target in x86-64:x86_64-linux-gnu arm64:aarch64-linux-gnu; do
        isa=${target%:*} triple=${target#*:}
        ./statepoints.sh "src/$source" "$triple" |
            llc-19 -mtriple="$triple" -filetype=obj "$@" -o "obj/${source%.*}-$isa.o"
        write_case "${source%.*}" "$isa" "$source" "$argument" "$expected" "$*"
    done
}

# gcroot NAME SOURCE ARGUMENT EXPECTATION LLC-FLAG…
gcroot() {
    name=$1 source=$2 argument=$3 expected=$4
    shift 4
    # The frame table is named after the input's path, so compile from inside the folder.
    (cd src && llc-19 -filetype=obj "$@" "$source" -o "../obj/$name-arm.o")
    write_case "$name" arm "$source" "$argument" "$expected" "$*"
}

# narrow NAME EXPECTATION EDIT LLC-FLAG…, where EDIT is a script for sed.
narrow() {
    name=$1 expected=$2 edit=$3
    shift 3
    sed "$edit" src/narrow.ll | llc-19 -mtriple=x86_64-linux-gnu -filetype=obj "$@" -o "obj/$name-x86-64.o"
    write_case "$name" x86-64 "narrow.ll${edit:+ less one relocation}" 5 "$expected" "$*" 'runtime = "narrow.runtime.toml"
'
}

registers='-max-registers-for-gc-values=4'
across_calls='-fixup-allow-gcptr-in-csr'

# Results come from running the source natively, with a runtime that moves nothing.
statepoints alloca_root.ll 5 5 -O2
statepoints avl.c 5 467878 -O2 $registers $across_calls
statepoints closures.ll 5 10042 -O2 -relocation-model=pic
statepoints deopt.ll 5 16 -O2
statepoints evaluator.c 5 97404 -O2
statepoints exterior.ll 5 15 -O2 $registers $across_calls
statepoints hash_table.c 5 18259 -O2 -frame-pointer=all
statepoints interior.ll 5 55 -O0
statepoints invoke.ll 5 17 -O2
statepoints mixed_records.ll 5 11 -O2
statepoints realign.ll 5 205 -O2
statepoints stack_args.ll 5 785 -O2
statepoints tree.ll 5 57 -O0 -frame-pointer=all
statepoints vector.ll 5 65 -O2

statepoints false_leaf.ll 5 missing-map@entry -O2
statepoints hidden_int.ll 5 missing-root@entry -O2
statepoints int_as_ref.ll 5 bad-root@entry -O2
statepoints missing_live.ll 5 missing-root@sum2 -O2
statepoints raw_cursor.ll 5 missing-root@entry -O2
statepoints stale_compare.ll 5 missing-root@entry -O2
statepoints stale_store.ll 5 missing-root@entry -O2
statepoints unlisted_slot.ll 5 missing-root@entry -O2
statepoints wrong_base.ll 5 wrong-base@second -O2

narrow narrow_slots 7 '' -O2
narrow narrow_registers 7 '' -O2 $registers $across_calls
narrow narrow_omitted missing-root@entry '/%b2 =/d; s/%b2/%b/' -O2

a32=-mtriple=armv7-linux-gnueabihf
gcroot gcroot_tree tree32.ll 5 57 $a32 -O2
gcroot gcroot_tree_thumb tree32.ll 5 57 -mtriple=thumbv7-linux-gnueabihf -O2
gcroot gcroot_no_reload no_reload32.ll 5 missing-root@make $a32 -O2
# A fault in LLVM 19 itself: a root at r11-4 is written as -4 among offsets from sp.
gcroot gcroot_tree_O0 tree32.ll 5 bad-root@make $a32 -O0
