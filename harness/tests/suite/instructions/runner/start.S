// `run` loads the registers from `context`, runs through `slot`, and stores them back.
// Each register has the 8 bytes that its number in an effect gives it.
#define LANES 256
#define FLAGS 768
#define OWN_SP 776
#define OWN_LR 784
#define HAS_YMM 792
#define FLOAT 1008

    .globl _start, again, system_call, slot, context, ending, stack

    .section .state, "aw"
    .skip 4096 - 1536
context:
    .skip 1536 - 8
ending:
    .skip 8 + 4096

    .bss
    .balign 16
stack:
    .skip 65536
stack_end:

#if defined __x86_64__
    .intel_syntax noprefix
    .macro each_general action
    n = 0
    .irp reg, rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15
    \action \reg
    n = n + 8
    .endr
    .endm
    .macro load reg
    mov \reg, [context + n]
    .endm
    .macro store reg
    mov [context + n], \reg
    .endm
    .macro each_vector instruction:vararg
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    \instruction
    .endr
    .endm

    .text
_start:
    call catch_signals
    xor edi, edi
again:
    lea rsp, [stack_end]
    call exchange
    call run
    xor edi, edi
    jmp again
system_call:
    mov r10, rcx
    mov rax, r8
    syscall
    ret

    .section .run, "awx"
run:
    mov [context + OWN_SP], rsp
    fxrstor [context + FLOAT]
    each_vector movups xmm\n, [context + LANES + 16 * \n]
    cmp byte ptr [context + HAS_YMM], 0
    je 1f
    each_vector vinsertf128 ymm\n, ymm\n, [context + LANES + 256 + 16 * \n], 1
1:  push qword ptr [context + FLAGS]
    popfq
    each_general load
    jmp slot
    .org 0x800
slot:
    .skip 32
    each_general store
    mov rsp, [context + OWN_SP]
    pushfq
    pop qword ptr [context + FLAGS]
    fxsave [context + FLOAT]
    each_vector movups [context + LANES + 16 * \n], xmm\n
    cmp byte ptr [context + HAS_YMM], 0
    je 1f
    each_vector vextractf128 [context + LANES + 256 + 16 * \n], ymm\n, 1
1:  ret

#elif defined __aarch64__
    .macro each_register general, vector
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    \vector q\n, [x0, LANES + 16 * \n]
    .if \n > 0 && \n < 31
    \general x\n, [x0, 8 * \n]
    .endif
    .endr
    .endm

    .text
_start:
    bl catch_signals
    mov x0, 0
again:
    ldr x1, =stack_end
    mov sp, x1
    bl exchange
    bl run
    mov x0, 0
    b again
system_call:
    mov x8, x4
    svc 0
    ret

    .section .run, "awx"
run:
    adr x0, context
    mov x1, sp
    str x1, [x0, OWN_SP]
    str x30, [x0, OWN_LR]
    ldr x1, [x0, FLAGS]
    msr nzcv, x1
    ldr x1, [x0, FLOAT]
    msr fpcr, x1
    msr fpsr, xzr
    ldr x1, [x0, 8 * 31]
    mov sp, x1
    each_register ldr, ldr
    ldr x0, [x0]
    b slot
    .org 0x800
slot:
    .skip 32
    msr tpidr_el0, x0
    adr x0, context
    each_register str, str
    mrs x1, tpidr_el0
    str x1, [x0]
    mov x1, sp
    str x1, [x0, 8 * 31]
    mrs x1, nzcv
    str x1, [x0, FLAGS]
    mrs x1, fpcr
    mrs x2, fpsr
    orr x1, x1, x2
    str x1, [x0, FLOAT]
    ldr x1, [x0, OWN_SP]
    mov sp, x1
    ldr x30, [x0, OWN_LR]
    ret

#else
    .arm
    .macro each_register general, vector
    add r1, r0, LANES
    \vector r1!, {d0-d15}
    \vector r1, {d16-d31}
    .irp n, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14
    \general r\n, [r0, 8 * \n]
    .endr
    .endm
    .macro find_context
    movw r0, :lower16:context
    movt r0, :upper16:context
    .endm

    .text
_start:
    bl catch_signals
    mov r0, 0
    .type again, %function
again:
    ldr sp, =stack_end
    bl exchange
    bl run
    mov r0, 0
    b again
    .type system_call, %function
system_call:
    push {r7, lr}
    ldr r7, [sp, 8]
    svc 0
    pop {r7, pc}

    .section .run, "awx"
    .type run, %function
run:
    find_context
    str sp, [r0, OWN_SP]
    str lr, [r0, OWN_LR]
    ldr r1, [r0, FLAGS]
    ldr r2, [r0, FLOAT + 8]
    orr r1, r2
    msr APSR_nzcvqg, r1
    ldr r1, [r0, FLOAT]
    vmsr fpscr, r1
    each_register ldr, vldm
    ldr r1, [r0, 8]
    ldr r0, [r0]
    b slot
    .org 0x800
slot:
    .skip 32
    mcr p15, 0, r0, c13, c0, 2
    find_context
    str r1, [r0, 8]
    each_register str, vstm
    mrc p15, 0, r1, c13, c0, 2
    str r1, [r0]
    mrs r1, APSR
    str r1, [r0, FLAGS]
    str r1, [r0, FLOAT + 8]
    vmrs r1, fpscr
    str r1, [r0, FLOAT]
    ldr sp, [r0, OWN_SP]
    ldr pc, [r0, OWN_LR]
#endif
