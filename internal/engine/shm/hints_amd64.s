#include "textflag.h"

TEXT ·relax(SB), NOSPLIT, $0-0
	PAUSE
	RET

TEXT ·prefetchToWrite(SB), NOSPLIT, $0-16
	MOVQ p+0(FP), AX
	MOVQ size+8(FP), CX

next:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	ADDQ $64, AX
	SUBQ $64, CX
	JGT  next
	RET

// Linux keeps the CPU's number in the limit of this segment, for its own getcpu. Where
// there is no such segment, LSL leaves AX as it is.
TEXT ·currentCPU(SB), NOSPLIT, $0-4
	XORL AX, AX
	MOVL $0x7b, CX
	BYTE $0x0f; BYTE $0x03; BYTE $0xc1 // LSL CX, AX
	MOVL AX, ret+0(FP)
	RET
