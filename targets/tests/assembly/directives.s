.cfi_sections .debug_frame
.text
.type start, @function
start: .cfi_startproc
.byte 10, 010, 0x10, 0b10, 'a', '\n', -1, 255, ';', '#'
.short 1 + 2 * 3, 1 | 2 + 4, 1 << 2 + 1, 7 / 2, -7 % 3, ~5, !0, 2 > 1, 1 == 2, 3 && 4, (1 + 2) * 3
.long end - start, LATER, (end - start) / 2 /* a comment
that goes on */
.quad -1 >> 1, 18446744073709551615
.ascii "a;b#c\t\"\101\x42", "é"; .asciz "z"; .float 1.5; .double -0.1
.space 3; .skip 2, 0xcc; .zero 1; .fill 2, 4, 0x11223344; .fill 3; .fill 1, 8, 5
.nops 1; .nops 2; .nops 3; .nops 4; .nops 5; .nops 6; .nops 7; .nops 8; .nops 9; .nops 10; .nops 23; .nops 9, 4
.balign 64; nop; .align 16, 0xcc; nop; .p2align 4,,3; .p2align 4, 0x90; nop; .p2align 3, 0
.org 0x200, 0x90
.space 0x210 - (. - start)
.org start + 0x220
.set n, 0
.rept 3
  .rept 2; .byte n; .endr
  n = n + 1
1: jmp 1b
.endr
.macro save register, offset=8
  mov [rsp + \offset], \register
.Lsaved\@:
.endm
save rax
save rbx, 16
.irp register, rbx, r12
  push \register
.endr
.if n == 2; .byte 1; .elseif n == 3; .byte 2; .else; .byte 3; .endif
.ifdef missing; .byte 4; .endif
.cfi_endproc
end:
.size start, . - start
.equ LATER, 42
