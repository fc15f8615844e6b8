rorx rax, [rip + 8], 8
rorx eax, [rip + 8], 3
bextr rax, rbx, rcx
bextr eax, [rbx], ecx
bzhi rax, rbx, rcx
bzhi eax, [rbx], eax
blsi rcx, rcx
blsi eax, [rbx]
pdep eax, ebx, ecx
pext eax, ebx, ecx
blsr eax, ebx
blsmsk eax, ebx
andn eax, ebx, ecx
lock cmpxchg [rbx], ecx
cmpxchg [rip + 8], ecx
cmpxchg ebx, ecx
cmpxchg eax, ecx
cmpxchg ebx, eax
lock cmpxchg [rbx], cx
lock cmpxchg [rbx], rcx
lock neg qword ptr [rax]
lock neg byte ptr [rax]
lock not dword ptr [rax]
phaddd xmm0, xmm0
phaddw xmm1, xmm1
phsubd xmm0, xmm0
phaddsw xmm0, xmm0
haddpd xmm0, xmm0
haddps xmm0, xmm1
addsd xmm0, [rax]
subss xmm0, xmm1
mulpd xmm0, xmm1
divps xmm0, [rax]
addsubps xmm0, xmm1
hsubpd xmm0, xmm1
fisttp qword ptr [rax]
fisttp dword ptr [rax]
fisttp word ptr [rax]
fistp qword ptr [rax]
fistp dword ptr [rax]
fcomi st(1)
fucompi st(1)
pcmpistri xmm0, [rax], 0x0c
pcmpistri xmm0, xmm1, 0x7d
pcmpistrm xmm1, xmm2, 0x4c
pcmpistrm xmm0, xmm0, 0x1d
