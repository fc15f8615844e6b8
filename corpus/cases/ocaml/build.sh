#!/bin/sh
# Rebuilds obj/ and the case files from src/, and the objects of the standard-library test.
# Needs what `ci/ocaml opt` does. Each expected result is that of a native x86-64 run.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
ocaml=$here/../../../ci/ocaml
library=$here/../../../harness/tests/suite/ocaml
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$here"/src/*.ml "$library"/*.ml* "$scratch"
mkdir -p "$here/obj"
cd "$scratch"
# Debug information would name this folder.
export BUILD_PATH_PREFIX_MAP=".=$scratch"

# native SOURCE Module.function FILE…
native() {
    echo "let () = prerr_int ($2 6)" >show.ml
    source=$1.ml
    shift 2
    "$ocaml" opt x86-64 "$@" "$source" show.ml -o show
    { ./show >/dev/null; } 2>&1
}

# write_case NAME ENTRY EXPECTATION COMMENT [KEYS]
write_case() {
    place=$("$here/../place.sh" "$here/$1.toml")
    cat >"$here/$1.toml" <<CASE
# Written by build.sh: $4
format = 1
object = "obj/${object:-$1.o}"
entry = "$2"
args = [6]
${5:-}
[expect]
$3$place
CASE
}

# correct NAME SOURCE ENTRY RESULT ISA FLAG…
correct() {
    name=$1 source=$2 entry=$3 result=$4 isa=$5
    shift 5
    "$ocaml" opt "$isa" -c "$@" "$source.ml"
    mv "$source.o" "$here/obj/$name-$isa.o"
    write_case "$name-$isa" "$entry" "result = $result" "src/$source.ml${1:+, with }$*"
}

# faulty NAME FINDING ISA ASSEMBLER EDIT COMMENT. EDIT is a Perl substitution, for the frame table.
faulty() {
    "$ocaml" opt "$3" -c -S sample.ml
    perl -0777 -pe "substr(\$_, index(\$_, '__frametable:')) =~ $5" sample.s >faulty.s
    $4 faulty.s -o "$here/obj/$1-$3.o"
    write_case "$1-$3" closures "finding = \"$2\"" "src/sample.ml, $6"
}

closures=$(native sample Sample.closures)
language=$(native language Language.entry)
native library Library.entry >"$library/expected.txt"
"$ocaml" opt x86-64 -nopervasives -output-obj provider.ml client.ml -o "$here/obj/linked-x86-64.o"
write_case linked-x86-64 entry 'result = 48' "src/client.ml, linked by ocamlopt with its own helpers and order of modules"
"$ocaml" opt x86-64 -c unlinked.ml
mv unlinked.o "$library/unlinked-x86-64.o"
"$ocaml" opt x86-64 -nopervasives -output-obj provider.ml whole.ml -o "$here/obj/whole-x86-64.o"
"$ocaml" generate x86-64 lexer.mll parser.mly
calculator='parser.mli parser.ml lexer.ml calculator.ml'
# shellcheck disable=SC2086
native calculator Calculator.entry unix.cmxa ${calculator% *} >"$library/calculator.txt"
# Its own Lexing and Parsing would hide the library's from the other programs.
cp -r "$here/src/sums" .
(cd sums && "$ocaml" generate x86-64 scanner.mll grammar.mly)
sums='lexing.ml parsing.ml grammar.mli grammar.ml scanner.ml'
# shellcheck disable=SC2086
sum=$(cd sums && native sums Sums.entry unix.cmxa $sums)
correct sample_a32 sample closures "$closures" arm -fno-thumb
correct language_a32 language entry "$language" arm -fno-thumb -compact
for target in arm:arm-linux-gnueabihf-as arm64:aarch64-linux-gnu-as x86-64:as; do
    isa=${target%:*} assembler=${target#*:}
    correct sample sample closures "$closures" "$isa" -compact -g
    correct language language entry "$language" "$isa"
    "$ocaml" opt "$isa" -c library.ml
    mv library.o "$library/library-$isa.o"
    # shellcheck disable=SC2086
    "$ocaml" opt "$isa" -c $calculator
    rm -f "$library/calculator-$isa.a"
    ar rcD "$library/calculator-$isa.a" parser.o lexer.o calculator.o
    # shellcheck disable=SC2086
    (cd sums && "$ocaml" opt "$isa" -c $sums sums.ml && rm -f "$here/obj/sums-$isa.a" &&
        ar rcD "$here/obj/sums-$isa.a" lexing.o parsing.o grammar.o scanner.o sums.o)
    (object=sums-$isa.a && write_case "sums-$isa" Sums.entry "result = $sum" 'src/sums, a lexer and a parser')
    "$ocaml" opt "$isa" -c -g foreign.ml
    mv foreign.o "$here/obj/foreign-$isa.o"
    write_case "foreign-$isa" entry 'result = 32' 'src/foreign.ml, whose C primitives a file describes' 'runtime = "foreign.runtime.toml"
'

    half='\s+\.short\s+'
    if [ "$isa" = x86-64 ]; then half='\s+\.word\s+'; fi
    faulty dropped_slot missing-root "$isa" "$assembler" \
        "s/(L\\d+$half\\d+$half)1$half\\d*[02468](?=\\s+\\.align)/\${1}0/g" 'with no root in the descriptors that had one slot'
    faulty dropped_register missing-root "$isa" "$assembler" \
        "s/($half\\d+$half)2($half\\d+)$half\\d*[13579]\\b/\${1}1\$2/g" 'with one of two register roots dropped'
    faulty frame_size bad-frame "$isa" "$assembler" \
        "s/(L\\d+$half)(\\d+)/\${1}16+\$2/g" 'with every frame 16 bytes too large'
    faulty allocation_size bad-frame "$isa" "$assembler" \
        "s/(\\.byte\\s+1\\s+\\.byte\\s+)1\\b/\${1}0/g" 'with allocations described as a word too small'
done
