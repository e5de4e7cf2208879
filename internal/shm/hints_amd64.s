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
