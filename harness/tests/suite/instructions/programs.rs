//! Forms for the long run: what clang makes of `kernels.c` for many processors, and whole libraries.

use std::path::Path;
use std::process::Command;

use goblin::elf::Elf;
use jitrig_targets::relocation::{elf_triple, isa_of_elf};
use jitrig_targets::{CodeAddress, Isa};

use super::forms::Forms;
use crate::support::{harness, output};

fn processors(isa: Isa) -> &'static [&'static str] {
    match isa {
        Isa::Arm => &[
            "-marm -mfpu=vfpv3-d16",
            "-marm -mcpu=cortex-a15",
            "-mthumb -mcpu=cortex-a9",
            "-mthumb -mcpu=cortex-a53",
            "-marm -mcpu=cortex-a76",
            "-mthumb -mcpu=cortex-a76",
        ],
        Isa::Arm64 => &[
            "-march=armv8-a -mno-outline-atomics",
            "-march=armv8.1-a",
            "-march=armv8.4-a+fp16+crypto",
            "-march=armv8.6-a -mbranch-protection=standard",
            "-march=armv8.9-a",
            "-mcpu=apple-m1",
            "-mcpu=neoverse-v2",
        ],
        _ => &[
            "-march=x86-64",
            "-march=x86-64-v2",
            "-march=westmere",
            "-march=x86-64-v3",
            "-march=broadwell -mno-avx",
            "-march=goldmont",
            "-march=amdfam10",
            "-march=znver3 -mno-avx",
            "-march=core2",
        ],
    }
}

pub fn forms(isa: Isa) -> Forms {
    let (mut forms, folder) = (Forms::default(), tempfile::tempdir().unwrap());
    let source = harness("tests/suite/instructions/kernels.c");
    let object = folder.path().join("kernels.o");
    for processor in processors(isa) {
        for level in ["-O0", "-Os", "-O3 -ffast-math"] {
            let mut clang = Command::new("clang-19");
            clang
                .args(["-target", elf_triple(isa), "-ffreestanding", "-w", "-c", "-o"])
                .args([&object, &source]);
            output(clang.args(processor.split(' ')).args(level.split(' '))).exits(0);
            add_file(&mut forms, isa, &object);
        }
    }
    for library in std::env::var_os("JITRIG_FUZZ_LIBRARIES").iter().flat_map(std::env::split_paths) {
        add_file(&mut forms, isa, &library);
    }
    forms
}

/// Adds the functions of an ELF file, if it is for `isa`. Without symbols, it is all of its code.
fn add_file(forms: &mut Forms, isa: Isa, path: &Path) {
    let file = std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let elf = Elf::parse(&file).unwrap();
    if isa_of_elf(elf.header.e_machine, elf.is_64) != Some(isa) {
        return;
    }
    for (index, section) in
        elf.section_headers.iter().enumerate().filter(|(_, section)| section.is_executable())
    {
        let code = &file[section.file_range().unwrap_or_default()];
        if elf.syms.is_empty() {
            forms.add_code(isa, code, CodeAddress::new(isa, section.sh_addr));
        }
        for function in elf.syms.iter().filter(|symbol| symbol.is_function() && symbol.st_shndx == index) {
            let start = CodeAddress::new(isa, function.st_value);
            forms.add_code(
                isa,
                &code[(start.address() - section.sh_addr) as usize..][..function.st_size as usize],
                start,
            );
        }
    }
}
