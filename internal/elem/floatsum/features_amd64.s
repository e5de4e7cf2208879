#include "textflag.h"

TEXT ·features(SB), NOSPLIT, $0-4
	MOVL $1, AX
	CPUID
	MOVL CX, ret+0(FP)
	RET
