# shellcheck shell=bash
# Sourced by the other scripts: goes to the checkout's root and finds what ci/setup installs.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH="$PATH:${CARGO_HOME:-$HOME/.cargo}/bin"
if command -v brew >/dev/null; then
    # Homebrew keeps these off the path.
    for formula in llvm@19 lld@19 openjdk; do
        PATH="$(brew --prefix)/opt/$formula/bin:$PATH"
    done
fi
