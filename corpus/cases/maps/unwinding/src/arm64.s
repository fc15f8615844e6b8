/* Each `via_` function keeps an object in a register while its helper, which has no map, collects. */

/* Its frame grows by a computed amount, with no frame pointer. */
    .globl via_computed
    .type via_computed, %function
via_computed:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
via_computed_allocated:
    mov  x9, #42
    str  x9, [x0]
    mov  x19, x0
    bl   computed
via_computed_called:
    ldr  x0, [x19]
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size via_computed, . - via_computed
    .globl computed
    .type computed, %function
computed:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x19, #32
    sub  sp, sp, x19
    bl   gc_poll
    add  sp, sp, x19
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size computed, . - computed

/* No symbol covers it. */
    .globl via_private
    .type via_private, %function
via_private:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
via_private_allocated:
    mov  x9, #42
    str  x9, [x0]
    mov  x19, x0
    bl   .Lprivate
via_private_called:
    ldr  x0, [x19]
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size via_private, . - via_private
.Lprivate:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x19, #1
    bl   gc_poll
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret

/* Its rare path has a symbol of its own, and is entered with the frame made. */
    .globl via_split
    .type via_split, %function
via_split:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
via_split_allocated:
    mov  x9, #42
    str  x9, [x0]
    mov  x19, x0
    bl   split
via_split_called:
    ldr  x0, [x19]
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size via_split, . - via_split
    .globl split
    .type split, %function
split:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    b    split_cold
.Lback:
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size split, . - split
    .globl split_cold
    .type split_cold, %function
split_cold:
    mov  x19, #1
    bl   gc_poll
    b    .Lback
    .size split_cold, . - split_cold

/* Its table leaves out the frame. */
    .globl via_misdescribed
    .type via_misdescribed, %function
via_misdescribed:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
via_misdescribed_allocated:
    mov  x9, #42
    str  x9, [x0]
    mov  x19, x0
    bl   misdescribed
via_misdescribed_called:
    ldr  x0, [x19]
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size via_misdescribed, . - via_misdescribed
    .globl misdescribed
    .type misdescribed, %function
misdescribed:
    .cfi_startproc
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x19, #1
    bl   gc_poll
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .cfi_endproc
    .size misdescribed, . - misdescribed

/* Its table has an instruction that DWARF lacks. */
    .globl via_unreadable
    .type via_unreadable, %function
via_unreadable:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
via_unreadable_allocated:
    mov  x9, #42
    str  x9, [x0]
    mov  x19, x0
    bl   unreadable
via_unreadable_called:
    ldr  x0, [x19]
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size via_unreadable, . - via_unreadable
    .globl unreadable
    .type unreadable, %function
unreadable:
    .cfi_startproc
    .cfi_escape 0x3f
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x19, #1
    bl   gc_poll
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .cfi_endproc
    .size unreadable, . - unreadable

/* Like `private`, with a second copy of its caller's reference. */
    .globl via_copying
    .type via_copying, %function
via_copying:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
via_copying_allocated:
    mov  x9, #42
    str  x9, [x0]
    mov  x19, x0
    bl   .Lcopying
via_copying_called:
    ldr  x0, [x19]
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size via_copying, . - via_copying
.Lcopying:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    str  x19, [sp]
    mov  x19, #1
    bl   gc_poll
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret

/* Its table is for the B key, which the reader of tables lacks. */
    .globl via_b_key
    .type via_b_key, %function
via_b_key:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
via_b_key_allocated:
    mov  x9, #42
    str  x9, [x0]
    mov  x19, x0
    bl   b_key
via_b_key_called:
    ldr  x0, [x19]
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size via_b_key, . - via_b_key
    .globl b_key
    .type b_key, %function
b_key:
    .cfi_startproc
    .cfi_b_key_frame
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    mov  x19, #1
    bl   gc_poll
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .cfi_endproc
    .size b_key, . - b_key

/* Ends in a call, as if that never returned. */
    .globl runs_off
    .type runs_off, %function
runs_off:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    bl   gc_poll
runs_off_polled:
    .size runs_off, . - runs_off
    .globl follower
    .type follower, %function
follower:
    sub  sp, sp, #32
    stp  x19, x30, [sp, #16]
    bl   gc_poll
follower_polled:
    mov  x0, #42
    ldp  x19, x30, [sp, #16]
    add  sp, sp, #32
    ret
    .size follower, . - follower
