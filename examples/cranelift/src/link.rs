//! From Cranelift's output to a jitrig image. This is the part to copy into your own compiler's tests.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, Function};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{Context, FinalizedRelocTarget};
use jitrig::{Error, Image, Isa, MapRules, MissingRecord, Safepoint};

/// Compiles `functions` and links them. Any other name that they call is an import.
pub fn image(target: &dyn TargetIsa, functions: Vec<(&str, Function)>) -> Result<Image, Error> {
    let isa = target.triple().architecture.to_string();
    let isa: Isa = isa.parse().map_err(Error::new)?;
    let mut builder = Image::builder(isa);
    // Cranelift writes no record for a call across which nothing lives.
    builder.rules(MapRules::default().missing_record(MissingRecord::NoRoots));

    let mut relocations = Vec::new();
    for (name, function) in functions {
        let mut context = Context::for_function(function);
        let compiled = context.compile(target, &mut Default::default());
        let buffer = &compiled.map_err(|error| Error::new(error.inner))?.buffer;
        let start = builder.function(name, buffer.data())?;
        for (return_offset, _, map) in buffer.user_stack_maps() {
            let roots = map.entries().map(|(_, offset)| format!("sp+{offset}"));
            let empty = Safepoint::at(start + u64::from(*return_offset));
            builder.safepoint(roots.fold(empty, Safepoint::root));
        }
        relocations.extend(buffer.relocs().iter().map(|reloc| (start, reloc.clone())));
    }

    for (start, reloc) in relocations {
        let FinalizedRelocTarget::ExternalName(ExternalName::TestCase(name)) = &reloc.target else {
            return Err(Error::new(format!("{:?} has no name", reloc.target)));
        };
        let name = String::from_utf8_lossy(name.raw());
        let callee = builder.address(&name).or_else(|_| builder.import(&name))?;
        let place = start + u64::from(reloc.offset);
        builder.relocate(place, elf_type(isa, reloc.kind)?, callee, reloc.addend)?;
    }
    builder.build()
}

fn elf_type(isa: Isa, kind: Reloc) -> Result<u32, Error> {
    match (isa, kind) {
        (Isa::X86_64, Reloc::Abs8) => Ok(1),
        (Isa::X86_64, Reloc::X86CallPCRel4) => Ok(4),
        (Isa::Arm64, Reloc::Abs8) => Ok(257),
        (Isa::Arm64, Reloc::Arm64Call) => Ok(283),
        _ => Err(Error::new(format!("{kind} is not handled on {isa}"))),
    }
}
