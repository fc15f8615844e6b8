# Copy to .github/workflows/jitrig.yml. It builds jitrig once on each host, runs the cases in
# shards, and merges each host's shards into one verdict. A tag such as v0.1.0 also gets a release
# with the archives. docs/ci.md explains the reports.
name: jitrig

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

env:
  CASES: corpus/cases

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        host: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.host }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      # Unicorn, Keystone and Capstone take minutes to build.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            target
          key: build-${{ matrix.host }}-${{ hashFiles('Cargo.lock') }}
          restore-keys: build-${{ matrix.host }}-
      - run: rustup update --no-self-update stable && rustup default stable
      - run: ci/setup build
      - run: cargo build --release --locked --bin jitrig
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.host }}
          path: target/release/jitrig
          retention-days: 1

  shard:
    needs: build
    # One host's failed build fails only its own shards, which find no binary.
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        host: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        shard: [1/3, 2/3, 3/3]
    runs-on: ${{ matrix.host }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: binary-${{ matrix.host }}
      - name: Run shard ${{ matrix.shard }}
        env:
          SHARD: ${{ matrix.shard }}
        run: |
          chmod +x jitrig
          mkdir out
          ./jitrig run "$CASES" --shard "$SHARD" --save "out/failures-${SHARD%/*}" --format json \
            > "out/shard-${SHARD%/*}.json"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.host }}.shard-${{ strategy.job-index }}
          path: out
          overwrite: true

  merge:
    needs: shard
    # Also after a failure: this job shows the findings, and notices a shard that never reported.
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        host: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.host }}
    timeout-minutes: 10
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: binary-${{ matrix.host }}
      - uses: actions/download-artifact@v5
        with:
          pattern: ${{ matrix.host }}.shard-*
          merge-multiple: true
          path: out
      - name: Merge the shards
        run: |
          chmod +x jitrig
          ./jitrig merge out/shard-*.json --junit out/report.xml --html out/report.html \
            --sarif out/report.sarif
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.host }}
          path: out
          overwrite: true

  test:
    runs-on: ubuntu-24.04
    # The tests use Debian 12's OCaml, Go and JDK. ci/setup installs Rust.
    container: debian:12
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates zstd
      - uses: actions/checkout@v5
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            target
          key: test-${{ hashFiles('Cargo.lock') }}
          restore-keys: test-
      - run: ci/test

  archive:
    if: ${{ github.ref_type == 'tag' }}
    strategy:
      fail-fast: false
      matrix:
        host: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.host }}
    # A binary needs a C library as new as the one that it was built with.
    container: debian:12
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: ci/dist
      - uses: actions/upload-artifact@v4
        with:
          name: archive-${{ matrix.host }}
          path: target/dist

  release:
    needs: [test, archive]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: archive-*
          merge-multiple: true
      - name: Attach the archives, if the tag is their version
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          TAG: ${{ github.ref_name }}
        run: |
          ls "jitrig-${TAG#v}"-{x86_64,aarch64}-unknown-linux-gnu.tar.gz
          gh release view "$TAG" || gh release create "$TAG" --verify-tag --generate-notes
          gh release upload "$TAG" --clobber jitrig-*
