.syntax unified
.eabi_attribute 6, 10 @ ARMv7, so that the linker uses blx
.thumb
.thumb_func
start: push {r4, lr}; movs r0, #10; mov r0, #10; mov r0, r1; adds r0, r0, #1; add r0, r0, #4000; sub sp, #16
ldr r0, [sp, #8]; ldr.w r0, [sp, #8]; str r8, [r1, #-4]; sdiv r0, r1, r2; pop {r4, pc}; bx lr; nop
1: b 1b; bne 1b; b.w 1b; bne.w 1b; beq far; b far; bl start; bl far; cbz r0, 2f; cbnz r7, 2f
ite eq; addeq r0, r0, r1; movne r0, #1; itte lt; movlt r0, r1; ldrlt r0, [r1]; bge 1b
2: ldr r0, value; ldr r8, value; ldr.w r0, value; ldrb r0, value; adr r0, value; adr r9, value
ldr r0, =0x12345678; ldr r0, =10; ldr r0, =start; movw r0, #:lower16:start; movt r0, #:upper16:start; blx in_arm
.ltorg
.p2align 4
value: .word start, 2b
.space 3000
far: beq 1b; b 1b; ldr r0, value; bl in_arm
.arm
.p2align 2
.type in_arm, %function
in_arm: bl start; blx start; bx lr
.thumb @ llvm-mc pads with the nops of the last mode
