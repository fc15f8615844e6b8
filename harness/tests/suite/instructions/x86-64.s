mov rax, rbx
mov eax, ebx
mov rax, [rbx + rcx*8 - 8]
mov [rsp + 8], r9
mov qword ptr [rax], -1
mov rax, fs:[rbx + rcx]
mov eax, [ebx + 4]
movzx eax, bl
movsx eax, byte ptr [rax]
movsxd rax, ecx
cdqe
lea rax, [rbx + rcx*4 + 7]
lea eax, [rip + 9]
add rax, [rax]
add [rax], rax
sub rsp, 24
inc rax
dec dword ptr [rax]
neg rax
not rax
shl rax, 3
push rsp
push -2
push qword ptr [rsp + 8]
pop rsp
pop rbx
pop qword ptr [rsp + 8]
leave
ret
ret 16
call [rsp + 8]
jmp rax
xchg rax, rbx
xchg eax, eax
xchg [rax], rax
lock xadd [rax], rax
lock cmpxchg [rbx], rcx
cmove rax, rbx
cmovl eax, [rbx]
cmp rax, 5
cmp byte ptr [rax], bl
test al, 1
and rsp, -16
or rax, 1
xor eax, 3
xor eax, eax
sub rbx, rbx
movsq
stosd
lodsq
scasq
cmpsb
rep movsq
rep stosq
rep movsb
movq xmm0, rax
movq rax, xmm1
movq xmm0, xmm1
movq xmm0, [rax]
movq [rax], xmm2
movd xmm0, eax
movd [rax], xmm0
movups xmm0, [rax]
movups [rax], xmm15
movaps xmm0, xmm1
movdqu xmm1, [rax]
movntdq [rax], xmm0
movsd xmm0, xmm1
movsd xmm0, [rax]
movsd [rax], xmm0
movss xmm0, [rax]
movss [rax], xmm0
movlps xmm0, [rax]
movlps [rax], xmm0
movhps xmm0, [rax]
movhps [rax], xmm0
movlhps xmm0, xmm0
movhlps xmm0, xmm1
movddup xmm0, xmm1
punpcklqdq xmm0, xmm1
punpckhqdq xmm0, [rax]
unpcklpd xmm1, xmm1
unpckhpd xmm0, xmm1
pshufd xmm0, xmm0, 0x4e
pshufd xmm0, xmm1, 0xee
pshufd xmm0, [rax], 0x44
shufps xmm0, xmm0, 0x4e
shufpd xmm0, xmm1, 1
pextrq rax, xmm0, 1
pextrq [rax], xmm0, 1
pinsrq xmm0, rax, 1
pinsrq xmm0, [rax], 0
palignr xmm0, xmm1, 8
psrldq xmm0, 8
pslldq xmm0, 8
blendpd xmm0, xmm1, 2
blendps xmm0, xmm1, 3
pblendw xmm0, xmm1, 0xf0
pxor xmm0, xmm0
xorps xmm15, xmm15
pcmpeqd xmm0, xmm0
