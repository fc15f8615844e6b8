vmovups ymm0, [rax]
vmovdqu [rax], ymm1
vmovaps xmm0, xmm1
vmovq xmm0, rax
vmovq rax, xmm1
vmovd xmm0, [rax]
vmovsd xmm0, xmm1, xmm0
vmovsd xmm0, [rax]
vmovhps xmm0, xmm1, [rax]
vmovlps xmm0, xmm1, [rax]
vmovhps [rax], xmm0
vpunpcklqdq ymm0, ymm1, ymm0
vunpckhpd xmm0, xmm1, xmm2
vmovhlps xmm0, xmm1, xmm0
vmovddup ymm0, [rax]
vpbroadcastq ymm0, xmm0
vbroadcastsd ymm0, [rax]
vbroadcastf128 ymm0, [rax]
vpextrq rax, xmm0, 1
vpinsrq xmm0, xmm1, rax, 1
vinsertf128 ymm0, ymm1, xmm0, 1
vinserti128 ymm0, ymm0, [rax], 0
vextractf128 xmm0, ymm0, 1
vextracti128 [rax], ymm0, 1
vpshufd ymm0, ymm0, 0x4e
vpermilps xmm0, xmm1, 0xee
vshufpd ymm0, ymm1, ymm0, 6
vpermilpd ymm0, ymm0, 5
vpermq ymm0, ymm0, 0x1b
vperm2f128 ymm0, ymm0, ymm1, 0x21
vperm2i128 ymm0, ymm1, ymm2, 0x83
vpalignr ymm0, ymm1, ymm0, 8
vpsrldq xmm0, xmm1, 8
vblendpd ymm0, ymm1, ymm2, 9
vpblendd ymm0, ymm1, [rax], 0x3c
vpblendw ymm0, ymm1, ymm2, 15
vpxor xmm0, xmm1, xmm1
