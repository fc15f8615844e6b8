mov x0, x1
mov w0, w1
mov x29, sp
mov sp, x29
mov x0, #-2
movk x0, #7, lsl #16
orr x0, xzr, #0xff00
adr x0, .+8
add x0, x1, #8
sub sp, sp, #1, lsl #12
add x0, x1, x2, lsl #3
add x0, x1, w2, sxtw #2
sub sp, sp, x0
neg x0, x1
cmp x0, #1
cmn x0, #1
cmp w0, w1
cmp sp, x1
cmp x0, x1, lsl #1
subs x0, x0, x1
adds x0, x0, #2
tst x0, #1
ands x0, x0, #-8
and sp, x0, #-16
lsl x0, x1, #3
sxtw x0, w1
uxtb w0, w1
ubfiz x0, x1, #3, #32
csel x0, x1, xzr, ne
cset w0, lo
cinc x0, x0, gt
ldr x0, [x1, #8]
ldur w0, [x1, #-1]
ldrsb w0, [x1], #1
ldr x0, [x1, w2, uxtw #3]
str xzr, [sp, #-16]!
ldr x0, .+8
ldp x0, x1, [x0]
ldp x29, x30, [sp], #16
stp x29, x30, [sp, #-16]!
ldpsw x0, x1, [x2]
ldar x0, [x1]
stlr w0, [x1]
ldaxr x0, [x1]
ldxp x0, x1, [x2]
ldr q0, [x0]
str d0, [x0, #8]
ldp q0, q1, [x0]
stp d8, d9, [sp, #-16]!
ld1 {v0.2d, v1.2d}, [x0], #32
st2 {v0.2d, v1.2d}, [x0]
ld1 {v0.d}[1], [x0]
st1 {v0.d}[1], [x0], x1
ld1r {v0.2d}, [x0]
fmov d0, x0
fmov x0, d0
fmov d0, d1
fmov w0, s0
fmov v0.d[1], x0
fmov x0, v0.d[1]
fcsel d0, d1, d2, eq
mov v0.16b, v1.16b
mov v0.d[1], x0
mov x0, v0.d[1]
mov v0.d[0], v1.d[1]
mov d0, v1.d[1]
dup v0.2d, x0
dup v0.2d, v0.d[1]
ext v0.16b, v0.16b, v0.16b, #8
zip1 v0.2d, v1.2d, v0.2d
zip2 v0.2d, v0.2d, v1.2d
movi v0.2d, #0
mvni v0.4s, #1
mrs x0, tpidr_el0
msr tpidr_el0, x0
br x0
blr x30
ret
cbz w0, .+8
tbnz x0, #40, .+8
b.hi .+8
