# Builds only the three back ends that jitrig uses, which halves Keystone's build.
set(LLVM_TARGETS_TO_BUILD "AArch64;ARM;X86" CACHE STRING "" FORCE)
