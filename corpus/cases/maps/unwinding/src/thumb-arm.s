/* Each `via_` function keeps an object in a register while its helper, which has no map, collects. */
    .thumb
    .syntax unified

/* Its frame grows by a computed amount, with no frame pointer. */
    .globl via_computed
    .type via_computed, %function
via_computed:
    push {r4, lr}
    sub  sp, sp, #8
    mov  r0, #0
    mov  r1, #8
    bl   gc_alloc
via_computed_allocated:
    mov  r2, #42
    str  r2, [r0]
    mov  r4, r0
    bl   computed
via_computed_called:
    ldr  r0, [r4]
    add  sp, sp, #8
    pop  {r4, pc}
    .size via_computed, . - via_computed
    .globl computed
    .type computed, %function
computed:
    push {r4, lr}
    sub  sp, sp, #8
    mov  r4, #32
    mov  r3, sp
    sub  r3, r3, r4
    mov  sp, r3
    bl   gc_poll
    mov  r3, sp
    add  r3, r3, r4
    mov  sp, r3
    add  sp, sp, #8
    pop  {r4, pc}
    .size computed, . - computed

/* No symbol covers it. */
    .globl via_private
    .type via_private, %function
via_private:
    push {r4, lr}
    sub  sp, sp, #8
    mov  r0, #0
    mov  r1, #8
    bl   gc_alloc
via_private_allocated:
    mov  r2, #42
    str  r2, [r0]
    mov  r4, r0
    bl   .Lprivate
via_private_called:
    ldr  r0, [r4]
    add  sp, sp, #8
    pop  {r4, pc}
    .size via_private, . - via_private
.Lprivate:
    push {r4, lr}
    sub  sp, sp, #8
    mov  r4, #1
    bl   gc_poll
    add  sp, sp, #8
    pop  {r4, pc}

/* Its rare path has a symbol of its own, and is entered with the frame made. */
    .globl via_split
    .type via_split, %function
via_split:
    push {r4, lr}
    sub  sp, sp, #8
    mov  r0, #0
    mov  r1, #8
    bl   gc_alloc
via_split_allocated:
    mov  r2, #42
    str  r2, [r0]
    mov  r4, r0
    bl   split
via_split_called:
    ldr  r0, [r4]
    add  sp, sp, #8
    pop  {r4, pc}
    .size via_split, . - via_split
    .globl split
    .type split, %function
split:
    push {r4, lr}
    sub  sp, sp, #8
    b    split_cold
.Lback:
    add  sp, sp, #8
    pop  {r4, pc}
    .size split, . - split
    .globl split_cold
    .type split_cold, %function
split_cold:
    mov  r4, #1
    bl   gc_poll
    b    .Lback
    .size split_cold, . - split_cold

/* Its table leaves out the frame. */
    .globl via_misdescribed
    .type via_misdescribed, %function
via_misdescribed:
    push {r4, lr}
    sub  sp, sp, #8
    mov  r0, #0
    mov  r1, #8
    bl   gc_alloc
via_misdescribed_allocated:
    mov  r2, #42
    str  r2, [r0]
    mov  r4, r0
    bl   misdescribed
via_misdescribed_called:
    ldr  r0, [r4]
    add  sp, sp, #8
    pop  {r4, pc}
    .size via_misdescribed, . - via_misdescribed
    .globl misdescribed
    .type misdescribed, %function
misdescribed:
    .cfi_startproc
    push {r4, lr}
    sub  sp, sp, #8
    mov  r4, #1
    bl   gc_poll
    add  sp, sp, #8
    pop  {r4, pc}
    .cfi_endproc
    .size misdescribed, . - misdescribed

/* Its table has an instruction that DWARF lacks. */
    .globl via_unreadable
    .type via_unreadable, %function
via_unreadable:
    push {r4, lr}
    sub  sp, sp, #8
    mov  r0, #0
    mov  r1, #8
    bl   gc_alloc
via_unreadable_allocated:
    mov  r2, #42
    str  r2, [r0]
    mov  r4, r0
    bl   unreadable
via_unreadable_called:
    ldr  r0, [r4]
    add  sp, sp, #8
    pop  {r4, pc}
    .size via_unreadable, . - via_unreadable
    .globl unreadable
    .type unreadable, %function
unreadable:
    .cfi_startproc
    .cfi_escape 0x3f
    push {r4, lr}
    sub  sp, sp, #8
    mov  r4, #1
    bl   gc_poll
    add  sp, sp, #8
    pop  {r4, pc}
    .cfi_endproc
    .size unreadable, . - unreadable

/* Like `private`, with a second copy of its caller's reference. */
    .globl via_copying
    .type via_copying, %function
via_copying:
    push {r4, lr}
    sub  sp, sp, #8
    mov  r0, #0
    mov  r1, #8
    bl   gc_alloc
via_copying_allocated:
    mov  r2, #42
    str  r2, [r0]
    mov  r4, r0
    bl   .Lcopying
via_copying_called:
    ldr  r0, [r4]
    add  sp, sp, #8
    pop  {r4, pc}
    .size via_copying, . - via_copying
.Lcopying:
    push {r4, lr}
    sub  sp, sp, #8
    str  r4, [sp]
    mov  r4, #1
    bl   gc_poll
    add  sp, sp, #8
    pop  {r4, pc}

/* Ends in a call, as if that never returned. */
    .globl runs_off
    .type runs_off, %function
runs_off:
    push {r4, lr}
    sub  sp, sp, #8
    bl   gc_poll
runs_off_polled:
    .size runs_off, . - runs_off
    .globl follower
    .type follower, %function
follower:
    push {r4, lr}
    sub  sp, sp, #8
    bl   gc_poll
follower_polled:
    mov  r0, #42
    add  sp, sp, #8
    pop  {r4, pc}
    .size follower, . - follower
