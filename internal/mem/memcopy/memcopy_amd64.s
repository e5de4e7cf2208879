#include "textflag.h"

// LOOP copies CX bytes from SI to DI. It asks for the source early, because the
// CPU's own prefetch stops at the end of each page. A prefetch never faults.
#define LOOP(STORE, again) \
again:                  \
	PREFETCHT0 1024(SI) \
	PREFETCHT0 1088(SI) \
	VMOVDQU (SI), Y0    \
	VMOVDQU 32(SI), Y1  \
	VMOVDQU 64(SI), Y2  \
	VMOVDQU 96(SI), Y3  \
	STORE   Y0, (DI)    \
	STORE   Y1, 32(DI)  \
	STORE   Y2, 64(DI)  \
	STORE   Y3, 96(DI)  \
	ADDQ    $128, SI    \
	ADDQ    $128, DI    \
	SUBQ    $128, CX    \
	JGT     again       \
	VZEROUPPER

TEXT ·vector(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ size+16(FP), CX
	LOOP(VMOVDQU, next)
	RET

TEXT ·stream(SB), NOSPLIT, $0-24
	MOVQ  dst+0(FP), DI
	MOVQ  src+8(FP), SI
	MOVQ  size+16(FP), CX
	TESTQ $31, DI
	JZ    next
	JMP   ·vector(SB)
	LOOP(VMOVNTDQ, next)
	RET

TEXT ·fence(SB), NOSPLIT, $0-0
	SFENCE
	RET

TEXT ·prefetch(SB), NOSPLIT, $0-16
	MOVQ p+0(FP), AX
	MOVQ size+8(FP), CX

next:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	SUBQ       $64, CX
	JGT        next
	RET
