/* Each `via_` function keeps an object in a register while its helper, which has no map, collects. */
    .intel_syntax noprefix

/* Its frame grows by a computed amount, with no frame pointer. */
    .globl via_computed
    .type via_computed, %function
via_computed:
    push rbx
    sub  rsp, 16
    mov  rdi, 0
    mov  rsi, 8
    call gc_alloc
via_computed_allocated:
    mov  rcx, 42
    mov  [rax], rcx
    mov  rbx, rax
    call computed
via_computed_called:
    mov  rax, [rbx]
    add  rsp, 16
    pop  rbx
    ret
    .size via_computed, . - via_computed
    .globl computed
    .type computed, %function
computed:
    push rbx
    sub  rsp, 16
    mov  rbx, 32
    sub  rsp, rbx
    call gc_poll
    add  rsp, rbx
    add  rsp, 16
    pop  rbx
    ret
    .size computed, . - computed

/* No symbol covers it. */
    .globl via_private
    .type via_private, %function
via_private:
    push rbx
    sub  rsp, 16
    mov  rdi, 0
    mov  rsi, 8
    call gc_alloc
via_private_allocated:
    mov  rcx, 42
    mov  [rax], rcx
    mov  rbx, rax
    call .Lprivate
via_private_called:
    mov  rax, [rbx]
    add  rsp, 16
    pop  rbx
    ret
    .size via_private, . - via_private
.Lprivate:
    push rbx
    sub  rsp, 16
    mov  rbx, 1
    call gc_poll
    add  rsp, 16
    pop  rbx
    ret

/* Its rare path has a symbol of its own, and is entered with the frame made. */
    .globl via_split
    .type via_split, %function
via_split:
    push rbx
    sub  rsp, 16
    mov  rdi, 0
    mov  rsi, 8
    call gc_alloc
via_split_allocated:
    mov  rcx, 42
    mov  [rax], rcx
    mov  rbx, rax
    call split
via_split_called:
    mov  rax, [rbx]
    add  rsp, 16
    pop  rbx
    ret
    .size via_split, . - via_split
    .globl split
    .type split, %function
split:
    push rbx
    sub  rsp, 16
    jmp  split_cold
.Lback:
    add  rsp, 16
    pop  rbx
    ret
    .size split, . - split
    .globl split_cold
    .type split_cold, %function
split_cold:
    mov  rbx, 1
    call gc_poll
    jmp  .Lback
    .size split_cold, . - split_cold

/* Its table leaves out the frame. */
    .globl via_misdescribed
    .type via_misdescribed, %function
via_misdescribed:
    push rbx
    sub  rsp, 16
    mov  rdi, 0
    mov  rsi, 8
    call gc_alloc
via_misdescribed_allocated:
    mov  rcx, 42
    mov  [rax], rcx
    mov  rbx, rax
    call misdescribed
via_misdescribed_called:
    mov  rax, [rbx]
    add  rsp, 16
    pop  rbx
    ret
    .size via_misdescribed, . - via_misdescribed
    .globl misdescribed
    .type misdescribed, %function
misdescribed:
    .cfi_startproc
    push rbx
    sub  rsp, 16
    mov  rbx, 1
    call gc_poll
    add  rsp, 16
    pop  rbx
    ret
    .cfi_endproc
    .size misdescribed, . - misdescribed

/* Its table has an instruction that DWARF lacks. */
    .globl via_unreadable
    .type via_unreadable, %function
via_unreadable:
    push rbx
    sub  rsp, 16
    mov  rdi, 0
    mov  rsi, 8
    call gc_alloc
via_unreadable_allocated:
    mov  rcx, 42
    mov  [rax], rcx
    mov  rbx, rax
    call unreadable
via_unreadable_called:
    mov  rax, [rbx]
    add  rsp, 16
    pop  rbx
    ret
    .size via_unreadable, . - via_unreadable
    .globl unreadable
    .type unreadable, %function
unreadable:
    .cfi_startproc
    .cfi_escape 0x3f
    push rbx
    sub  rsp, 16
    mov  rbx, 1
    call gc_poll
    add  rsp, 16
    pop  rbx
    ret
    .cfi_endproc
    .size unreadable, . - unreadable

/* Like `private`, with a second copy of its caller's reference. */
    .globl via_copying
    .type via_copying, %function
via_copying:
    push rbx
    sub  rsp, 16
    mov  rdi, 0
    mov  rsi, 8
    call gc_alloc
via_copying_allocated:
    mov  rcx, 42
    mov  [rax], rcx
    mov  rbx, rax
    call .Lcopying
via_copying_called:
    mov  rax, [rbx]
    add  rsp, 16
    pop  rbx
    ret
    .size via_copying, . - via_copying
.Lcopying:
    push rbx
    sub  rsp, 16
    mov  [rsp], rbx
    mov  rbx, 1
    call gc_poll
    add  rsp, 16
    pop  rbx
    ret

/* Realigns sp as gcc does, and holds a second copy, so only its table tells which is saved. */
    .globl via_realigned
    .type via_realigned, %function
via_realigned:
    push rbx
    sub  rsp, 16
    mov  rdi, 0
    mov  rsi, 8
    call gc_alloc
via_realigned_allocated:
    mov  rcx, 42
    mov  [rax], rcx
    mov  rbx, rax
    call realigned
via_realigned_called:
    mov  rax, [rbx]
    add  rsp, 16
    pop  rbx
    ret
    .size via_realigned, . - via_realigned
    .globl realigned
    .type realigned, %function
realigned:
    .cfi_startproc
    lea  r10, [rsp + 8]
    and  rsp, -64
    push qword ptr [r10 - 8]
    push rbp
    mov  rbp, rsp
    push r10
    push rbx
    push rbx
    push rbx
    .cfi_escape 0x0f, 3, 0x76, 0x78, 0x06 /* the caller's sp is at rbp-8 */
    .cfi_escape 0x10, 6, 2, 0x76, 0x00 /* rbp is at rbp+0 */
    .cfi_escape 0x10, 3, 2, 0x76, 0x70 /* rbx is at rbp-16 */
    mov  rbx, 1
    call gc_poll
    lea  rsp, [rbp - 16]
    pop  rbx
    pop  r10
    pop  rbp
    lea  rsp, [r10 - 8]
    ret
    .cfi_endproc
    .size realigned, . - realigned

/* Ends in a call, as if that never returned. */
    .globl runs_off
    .type runs_off, %function
runs_off:
    push rbx
    sub  rsp, 16
    call gc_poll
runs_off_polled:
    .size runs_off, . - runs_off
    .globl follower
    .type follower, %function
follower:
    push rbx
    sub  rsp, 16
    call gc_poll
follower_polled:
    mov  rax, 42
    add  rsp, 16
    pop  rbx
    ret
    .size follower, . - follower
