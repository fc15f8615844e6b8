.syntax unified
.equ SIZE, 24
start:  @ a comment
push {r4-r11, lr}; pop {r4, pc}; push {lr}; pop {pc}; push {r4}; pop {r4}
stmdb sp!, {r4, lr}; ldmia sp!, {r4, pc}; ldm r0, {r1, r2}; stmfd sp!, {lr}
mov r0, #10; mov r0, 10; MOV R0, #SIZE; mov r0, #-1; mov r0, #0x1234; mov r0, #0xff000000; mov r0, #'a'
mov r0, #0xffffff00; mvn r0, #0; movs r0, r1; moveq r0, #1; mov pc, lr; mov ip, sp; mov fp, sl
sub r0, r0, #-4; add r0, r0, #-4; subs r0, #1; cmp r0, #-1; cmn r0, #-12; and r0, r0, #-8; bic r0, r0, #7
add r0, r1, r2, lsl #12; add r0, r1, r2, lsr r3; lsl r0, r1, #10; asr r0, r0, #32; rsb r0, r0, #0; neg r0, r1
add r0, sp, #4096; sub sp, sp, #(SIZE + 8) * 2; add r0, pc, #8; sub r0, pc, #8; adds ip, ip, #2; mvnvs ip, #0x80000001
ldr r0, [r1]; ldr r0, [r1, #-12]; ldr r0, [r1, #4095]!; ldr r0, [r1], #16; ldr r0, [r1, -r2]; ldr r0, [r1, #-0]
ldr r0, [r1, r2, lsl #2]; str lr, [sp, #-8]!; ldr pc, [sp], #8; ldr r0, [pc, #-4]; ldr r0, [pc]; ldr pc, [pc, #-4]
ldrd r0, r1, [sp, #16]; strd r2, r3, [sp, #-8]!; ldrb r0, [r1, #10]; ldrsh r0, [r1, #-10]; strne r0, [r1]
mul r0, r1, r2; mla r0, r1, r2, r3; mls r0, r1, r2, r3; smull r0, r1, r2, r3; sdiv r0, r1, r2; udiv r0, r1, r2
ubfx r0, r1, #10, #12; bfi r0, r1, #8, #16; bfc r0, #0, #12; uxtb r0, r1; clz r0, r1; tst r0, #1; teq r0, r1
ldrex r0, [r1]; strex r2, r0, [r1]; dmb ish; dsb sy; isb; dmb; clrex; mrs r0, apsr; msr apsr_nzcvq, r0
mrc p15, 0, r0, c13, c0, 3; mcr p15, 0, r0, c7, c5, 1; pld [r0, #64]
nop; bkpt #0; bkpt; udf #0; udf #0xfdee; svc #0; svc 0; yield; bx lr; bxeq lr; blx r3; blxne ip
b start; bl import; blne import; bls start; blt start; ble 1f; bleq 1f; blls start; blo 1f; bcs 1f; bal .; b .+8; b #8
1: movw r0, #:lower16:value; movt r0, #:upper16:value; movw r0, :lower16:import; movt r0, :upper16:import
movw r0, #65535; movt r0, #10; add r0, r0, #(2f - 1b)
2: ldr r0, value; ldr r0, 2b; ldrb r0, value + 1; ldrh r0, value; ldrd r0, r1, value; ldreq pc, value; str r0, value
adr r0, value; adr r0, 2b; adreq lr, 2b; vldr d0, value; vldr s1, value
ldr r0, =0x12345678; ldr r1, =0x12345678; ldr r0, =10; ldr r0, =-2; ldr r0, =0x1234; ldr r0, =import; ldrne r0, =value
vadd.f64 d0, d1, d2; vmov.f64 d0, #1.0; vmov.f32 s0, #-2.5; vcmp.f64 d0, #0; vmrs APSR_nzcv, fpscr; vmov r0, r1, d0
vpush {d8-d15}; vpop {d8}; vcvt.f64.s32 d0, s0; vldr d0, [sp, #16]; vld1.32 {d0[1]}, [r0]; vmov.i32 q0, #16; vmov.32 r0, d0[1]
it eq; addeq r0, r0, #1
count .req r4
add count, count, #1
.ltorg
value: .word start, import, value - ., 10
.inst 0xe320f000
.byte 1
.p2align 4
.align 5
