# a comment
.set SIZE, 24
start: // another
stp x29, x30, [sp, #-32]!; ldp x19, lr, [sp], #32; mov fp, sp; stp xzr, xzr, [sp, 16]; stp d8, d9, [sp, #16]
mov x0, #10; mov x0, 10; MOV X0, #SIZE; mov x0, SIZE; mov x0, #-1; mov w0, #-10; mov x0, #0x10000; mov x0, #0xffffffff
mov w0, #0xffffffff; mov x0, #0x5555555555555555; mov x0, #0xffff0000ffffffff; mov x0, #1 << 40; mov w0, #0x80000000
movz x0, #10, lsl #16; movk x0, #0xbeef, lsl 48; movn w0, #0; mov x0, xzr; mov w0, w1; mov sp, x0
add x0, x0, #4095; add sp, sp, #1, lsl #12; sub sp, sp, #8192; add x0, x0, #-16; sub x0, x0, #-4; cmp x0, #-1; cmp w0, #10; sub sp, sp, #-4096
add x0, x1, x2, lsl #3; add x0, x1, w2, sxtw #2; add x0, sp, x1; neg x0, x1; and x0, x0, #-16; and w0, w0, #~7; tst x0, #1
orr x0, x0, #0xff00; eor x0, x0, x1; bic x0, x0, #7; lsl x0, x1, #10; asr x0, x0, #63; ubfx x0, x1, #10, #12; sxtw x0, w1
mul x0, x1, x2; madd x0, x1, x2, x3; sdiv x0, x1, x2; csel x0, x1, x2, lt; cset w0, eq; cinc x0, x0, ne; ccmp x0, #10, #4, ne
ldr x0, [x1]; ldr x0, [x1, #-8]; ldr x0, [x1, #7]; ldr x0, [x1, #32760]; ldr x0, [x1, x2, lsl #3]; ldrb w0, [x1], #1
ldur x0, [x1, #-1]; str xzr, [sp, #SIZE - 8]; ldrsw x0, [x1, w2, uxtw #2]; ldr q0, [sp, #32]; prfm pldl1keep, [x0]
ldxr x0, [x1]; stlxr w2, x0, [x1]; ldar x0, [x1]; stlr w0, [x1]; dmb ish; dsb ish; isb; dc cvau, x0; ic ivau, x0
mrs x0, ctr_el0; mrs x0, tpidr_el0; msr nzcv, x0; nop; brk #0; brk #1000; svc #0; hlt #0; udf #12; hint #34; yield
ret; ret x1; br x16; blr x17; b start; bl import; b.ne 1f; bne 1f; b.hs start; b.cc start; b .; b .+8; b #8; blt 1f
1: cbz x0, 1b; cbnz w1, 1f; tbz x0, #63, 1b; tbnz w0, #0, 1f; tbz x3, 10, start
1: adr x0, value; adr x0, start + 1; adr x0, #12; adrp x0, value; adrp x16, import; add x0, x0, :lo12:value; add x0, x0, #:lo12:value
ldr x0, [x0, :lo12:value]; ldrb w0, [x0, #:lo12:value + 1]; ldr x0, value; ldr w0, value; ldr d0, value; ldrsw x0, value; ldr q0, value
movz x0, #:abs_g1:value; movk x0, #:abs_g0_nc:value; movk x0, #:abs_g2_nc:value; mov x0, #(1b - start)
ldr x0, =0x123456789; ldr w0, =0x12345; ldr x1, =0x123456789; ldr x0, =10; ldr x0, =0x10000; ldr x0, =import; ldr x0, =-1
paciasp; autiasp; pacibsp; bti; bti c; bti jc; retaa; pacia x30, sp; autib x0, x1; xpaci x0
ldadd x0, x1, [x2]; ldaddal w0, w1, [sp]; ldclrb w0, w1, [x2]; ldsetlh w0, w1, [x2]; stadd x0, [x1]; staddl w0, [x1]
swp x0, x1, [x2]; swpal w0, w1, [x2]; cas x0, x1, [x2]; casal w0, w1, [x2]; casab w0, w1, [x2]; ldumaxa x0, x1, [x2]
fmov d0, #1.0; fmov s0, #-0.5; fmov d0, #10; fmov d0, #0.0; fmov d0, x0; fcmp d0, #0.0; fadd d0, d1, d2; scvtf d0, x0; fcvtzs x0, d0
movi v0.2d, #0; movi v0.16b, #16; mov v0.b[10], w0; umov x0, v0.d[1]; ld1 {v0.16b, v1.16b}, [x0], #32; dup v0.2d, x0
.ltorg
.inst 0xd503201f
.byte 1
.p2align 4
.align 5
value: .quad start, import; .xword value - .; .word 10, start; .hword 1
.balign 4
ldr x0, =value
