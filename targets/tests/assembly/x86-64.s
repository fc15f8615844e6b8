.intel_syntax noprefix
.equ SIZE, 24
.globl exported
start: # a comment
push rbp; mov rbp, rsp; sub rsp, 16; add rsp, 128; sub rsp, -128; and rsp, -16; leave; ret; ret 16; pop r12; PUSH R15
mov eax, 10; mov rax, 10; mov rax, -1; mov rax, 0x80000000; mov rax, 0xffffffff; mov rax, 0x123456789; movabs rax, 10
mov eax, -1; mov eax, 0xffffffff; mov al, 255; mov ax, -2; mov r8b, 10; mov ah, 1; mov edi, SIZE; mov rax, 0xffffffffffffffff
add eax, 1000; add rax, 1000; add rbx, 1000; cmp al, 10; cmp eax, -1; and eax, 0xfffffff0; and rax, 0xfffffffffffffff0; cmp ax, 0xffff
test rax, rax; test al, 1; test rdi, 1; test eax, 256; xor eax, eax; imul rax, rbx; imul rax, rbx, 10; imul rax, rbx, 1000; imul rax, 10
shl rax, 1; shl rax, 10; sar rax, cl; shr eax, 31; sal rax, 3; rol rax, 16; bt rax, 63; neg rax; not rax; inc rax; dec ecx; cqo; cdqe; idiv rcx
push 10; push -128; push 128; push 0xffff; push -0x80000000; push qword ptr [rsp + 8]; push [rax]; pop qword ptr [rax]; pushfq; popfq; pushf; popf
mov rax, [rsp]; mov rax, [rbp]; mov rax, [r13]; mov rax, [r12 + 0]; mov rax, [rbp - 16]; mov [rsp+SIZE+8], rax; mov rax, QWORD PTR [rbx+127+1]
mov rax, [rax + rbx]; mov rax, [rax + 8*rbx + 10]; mov rax, [rbx*8 + rax]; mov rax, [rbx*8]; mov rax, [rax + rsp]; mov rax, 16[rbx]; mov eax, [ebx]; mov eax, ds:[rdi]; mov eax, ss:[rbp]
mov rax, [8 + rsp]; mov rax, [rsp + 2*8]; mov rax, [rbp + -8]; mov rax, [rbp - (8 + 8)]; mov rax, [rbp - 8 - 8]; lea rax, [rax + rax*2]; lea eax, [rdi + 1]
mov qword ptr [rsp], 0; mov qword ptr [rsp + 8], -1; mov dword ptr [rax], 0xffffffff; mov byte ptr [rax], 0xcc; mov word ptr [rax], 0xfeeb
add qword ptr [rax + 7], 2; cmp byte ptr [rax], 10; inc qword ptr [rax]; movzx eax, byte ptr [rax]; movsx rax, word ptr [rax]; movsxd rax, edi
mov rax, [0x1000]; mov rcx, qword ptr [0]; mov rax, fs:[0x28]; mov rax, qword ptr fs:0x28; mov [value], r9; mov rax, value; jmp [8*rax + value]
mov rax, [rip + value]; lea rdi, [rip + start]; lea rdi, value[rip]; mov rax, [rip + 16]; mov rax, [rip]; lea rax, [rip + value + 8]; lea rax, [value]
mov qword ptr [rip + value], 10; cmp byte ptr [rip + value], 1; call qword ptr [rip + value]; jmp [rip + value]; mov rax, [rbx + value]
mov eax, offset value; mov rax, offset import; movabs rax, offset value; cmp rax, offset value; push offset value; movabs rax, value; movabs rax, [0x123456789]
call import; call import@PLT; call start; call rax; call r11; call [rax + 8]; jmp rax; jmp import; jne import
1: jmp 1b; jz 1f; jnae 1b; jmp short 1f; {disp32} jmp 1f; {disp32} je 1f; loop 1b; jrcxz 1f; jmp start; jmp exported
1: {disp32} mov rax, [r15 + 7]; {disp32} mov rax, [rax]; {disp8} mov rax, [rax]
exported: r1: lea rax, [rip + r1]
nop; nop dword ptr [rax]; nop dword ptr [rax + rax*1 + 0]; nop word ptr [rax + rax + 8]; nop word ptr cs:[rax + rax + 512]; {disp8} nop dword ptr [rax + rax]
xchg ax, ax; xchg rax, rbx; xchg rcx, rbx; xchg [rax], rbx; xchg eax, eax; int3; int 3; int 0x80; ud2; hlt; pause; mfence; syscall; cpuid; endbr64
lock cmpxchg [rdi], rsi; lock xadd dword ptr [rdi], eax; lock add word ptr [rax], 1; lock; inc qword ptr [rax]; rep stosq; rep movsb; rep ret; notrack jmp rax
cmove rax, rbx; sete al; setl sil; bswap rax; popcnt rax, rbx; tzcnt eax, ebx; clflush [rax]; enter 16, 0; cmpxchg16b [rax]
movsd xmm0, [rsp + 16]; movsd qword ptr [rsp], xmm15; movq rax, xmm0; movq xmm0, rax; cvtsi2sd xmm0, rax; ucomisd xmm0, xmm1; pshufd xmm0, xmm1, 0xee
movups xmmword ptr [rsp], xmm0; movdqu xmm1, [rip + value]; pxor xmm0, xmm0; roundsd xmm0, xmm1, 10; vaddsd xmm0, xmm1, xmm2; shlx rax, rbx, rcx; fld st(1)
// Each jump grows only because the next does.
jmp 2f; .space 123; jmp 3f; 2: .space 128; 3:
jmp 2f; .space 127; 2: .space 126; jmp 2b; jmp 2b
.p2align 4
value: .quad start, import; .long value - .; .word 10
