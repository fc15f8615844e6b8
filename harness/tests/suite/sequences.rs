//! `jitrig sites` and `[sequence]` cases.

use rstest::rstest;
use serde_json::json;

use crate::support::{jitrig, jitrig_in, run_case};

/// A listing's code, and what the VM says about it, by offset.
#[derive(Default)]
struct Labelled {
    code: Vec<u8>,
    counter_starts: Vec<u64>,
    call_ends: Vec<u64>,
    pool_indices: Vec<u64>,
}

fn labelled(listing: &str) -> Labelled {
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let (code, tables) = listing.split_once("\n}").unwrap();
    let (mut found, mut base, mut in_switchable) = (Labelled::default(), None, false);
    for line in code.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [";;", "Edge", "counter"] => found.counter_starts.push(found.code.len() as u64),
            [";;", "InstanceCallAOT", ..] => in_switchable = true,
            [address, bytes, mnemonic, ..] if address.starts_with("0x") => {
                base.get_or_insert(number(address));
                found.code.extend(hex::decode(bytes).unwrap());
                if let Some((_, rest)) = line.split_once("[pp+") {
                    let offset = number(rest.split_once(']').unwrap().0);
                    found.pool_indices.push((offset - 15) / 8);
                }
                if mnemonic == "call" && std::mem::take(&mut in_switchable) {
                    found.call_ends.push(found.code.len() as u64);
                }
            }
            _ => {}
        }
    }
    for line in tables.lines() {
        if let [pc, "ic-call" | "unopt-call", ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
            found.call_ends.push(number(pc) - base.unwrap());
        }
    }
    found
}

#[rstest]
#[case::jit(include_str!("../data/dart/tally-jit-x64.txt"), [7, 6, 36])]
#[case::aot(include_str!("../data/dart/tally-aot-x64.txt"), [0, 1, 5])]
fn sites_are_those_that_the_dart_vm_labels(#[case] listing: &str, #[case] totals: [usize; 3]) {
    let vm = labelled(listing);
    let labels = [vm.counter_starts, vm.call_ends, vm.pool_indices];
    assert_eq!(labels.each_ref().map(Vec::len), totals);

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("the code"), vm.code).unwrap();
    let args = "sites --isa x64 --dialect dart-3 --format json".split(' ');
    let report = jitrig_in(folder.path(), args.chain(["the code"])).exits(0).json();
    let sites = report["sites"].as_array().unwrap();
    let each = |kind: &str, field: &str| -> Vec<u64> {
        let of_kind = sites.iter().filter(|site| site["kind"] == kind);
        of_kind.map(|site| site[field].as_u64().unwrap()).collect()
    };
    let indices = sites.iter().flat_map(|site| site["pool_indices"].as_array().unwrap());
    let indices = indices.map(|index| index.as_u64().unwrap()).collect();
    assert_eq!([each("edge-counter", "start"), each("call", "end"), indices], labels);
}

#[test]
fn sites_prints_text_and_json() {
    let code = "0b009ae5 0bc090e5 02c09ce2 06c1e063 0bc080e5";
    let sites = |format| jitrig(["sites", "--isa", "arm", "--hex", code, "--format", format]);
    let site = json!({"kind": "edge-counter", "start": 0, "end": 20, "pool_indices": [0]});
    assert_eq!(sites("json").exits(0).json(), json!({"format": 1, "sites": [site]}));
    assert_eq!(
        sites("text").stdout,
        "0x0..0x14   edge-counter  [0]  saturating\n0 calls, 1 edge counter, 0 pool loads\n"
    );
}

#[rstest]
#[case("--isa arm --hex 0b0", "odd number of hex digits")]
#[case("--isa arm absent.bin", "absent.bin: cannot open it")]
#[case("--isa arm --hex 00 --dialect v8", "the dialects are")]
#[case("--hex 00", "--isa")]
fn sites_refuses_bad_input(#[case] args: &str, #[case] cause: &str) {
    jitrig(["sites"].into_iter().chain(args.split(' '))).exits(2).says(cause);
}

#[rstest]
#[case("kind = 'pool-lod'", "did you mean `pool-load`")]
#[case("kind = 'pool-load'\nindex = -1", "sequence.index: -1 is not from 0 to")]
#[case("kind = 'pool-load'\nform = 'disp8'", "arm has no `disp8` form")]
#[case("kind = 'pool-load'\nform = 'direct'\nindex = 1022", "reaches that pool index")]
#[case("kind = 'pool-load'\nregister = 'r10'", "or the pool pointer")]
#[case("kind = 'pool-load'\nasm = 'nop'", "`index` is missing")]
#[case("kind = 'pool-load'\nindex = 0\nhex = ''", "takes 1 to 4096 bytes")]
#[case("kind = 'pool-load'\ndecoder = 'mine'", "defines `mine`")]
#[case("kind = 'ic-call'\nwrapping = true", "sequence.wrapping: it has no meaning")]
#[case("kind = 'branch'\n[[safepoint]]", "has no key `safepoint`")]
#[case("kind = 'branch'\ndistance = 0", "next to the code itself")]
#[case("kind = 'branch'\nasm = 'bvs .+4'", "the branch is not taken")]
fn a_sequence_that_cannot_be_checked_is_an_error(#[case] table: &str, #[case] cause: &str) {
    let case = format!("isa = 'arm'\n[sequence]\n{table}");
    run_case(&case, &[]).exits(2).says("case.toml").says(cause);
}

#[rstest]
#[case("ldr r0, [r10, #15]", "the slot that the processor loads is 1, not 0")]
#[case("ldr r1, [r10, #11]", "the value in r0 is 0x0")]
#[case("ldr r0, [r9, #11]", "found `ldr r0, [sb, #0xb]`")]
#[case("b .; ldr r0, [r10, #11]", "control never leaves the sequence")]
#[case("udf #0; ldr r0, [r10, #11]", "the sequence faults at +0x0")]
fn a_users_faulty_load_is_explained(#[case] asm: &str, #[case] cause: &str) {
    let case = format!("isa = 'arm'\n[sequence]\nkind = 'pool-load'\nindex = 0\nasm = '{asm}'");
    run_case(&case, &[]).exits(1).says(cause);
}
