mov r0, r1
movs r0, r1
mov r8, sp
mov r0, pc
mov r0, #0xff00
movs r0, #7
mvn r0, #5
mvn r0, r1
movw r0, #0x1234
movt r0, #0x8765
lsl r0, r1, #3
add r0, r1, #12
adds r0, r1, r2
add r0, r1, r2, lsl #2
add r0, sp, #16
add r0, pc
sub sp, sp, #24
subs r0, r1, #1
sub r0, r1, r2, lsl #4
rsb r0, r1, #0
rsb r0, r1, r2, lsl #3
and r0, r1, #0xf0
bic r0, r1, #3
orr r0, r1, #1
eor r0, r1, #1
bfc r0, #0, #3
ubfx r0, r1, #0, #12
uxtb r0, r1
sxth r0, r1
uxtah r0, r1, r2
cmp r0, r1, lsl #2
cmn r0, #4
tst r0, #1

ldr r0, [r1, #4]
ldr r0, [r1, #-4]!
ldr r0, [r1], #4
ldr r0, [r1, r2, lsl #2]
ldr r0, [r1], -r0
ldr r0, [r0, r1]
ldrsb r0, [r1, r2]
ldrh r0, [r1, #6]
strb r0, [r1, #-1]!
str r0, [sp, #8]
str lr, [sp, #-4]!
ldrd r0, r1, [r0, #8]
ldrd r0, r1, [r0, r1]
strd r2, r3, [r0], #-8
ldm r0, {r0, r1, r2}
ldm r0!, {r1, r2}
ldmib r0, {r1, r2}
ldmda r0!, {r1, r2}
ldmdb r0!, {r1, r2}
stm r0!, {r1, r2}
stmib r0!, {r1, r2}
push {r4, r5, lr}
pop {r4, r8}
ldrex r0, [r1]
ldrexd r0, r1, [r2]
dmb ish
isb

bx lr
blx r3
mov pc, r2
pop {r4, pc}
ldr pc, [sp], #4
ldr pc, [r1, r0, lsl #2]
add pc, pc, r0, lsl #2

vmov d0, r0, r1
vmov s1, r0
vmov s2, s3, r0, r1
vmov r0, s2
vmov.32 d17[1], r0
vmov.f64 d1, d2
vmov.f32 s3, s4
vorr q8, q9, q9
vmov.i32 q8, #0
vmov.i64 d0, #0xff00ff
vmvn.i16 d0, #0x300
vbic.i32 d3, #0xff
vdup.32 q1, r0
vswp d0, d1
vext.64 q0, q0, q0, #1
vldr d0, [r0, #-8]
vldr s1, [r0, #4]
vstr s0, [r0]
vpush {d8, d9}
vpop {d8, d9}
vldmia r0!, {s1, s2, s3}
vld1.64 {d16, d17}, [r0]!
vst1.32 {d16, d17}, [r0], r1
vld1.32 {d0[1]}, [r0]
