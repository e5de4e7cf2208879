#include "textflag.h"

TEXT ·relax(SB), NOSPLIT, $0-0
	YIELD
	RET

TEXT ·prefetchToWrite(SB), NOSPLIT, $0-16
	MOVD p+0(FP), R0
	MOVD size+8(FP), R1

next:
	PRFM (R0), PSTL1KEEP
	ADD  $64, R0
	SUBS $64, R1
	BGT  next
	RET

// No instruction tells, so this is the system call getcpu, which writes the result.
TEXT ·currentCPU(SB), NOSPLIT, $0-4
	MOVW ZR, ret+0(FP)
	MOVD $ret+0(FP), R0
	MOVD ZR, R1
	MOVD ZR, R2
	MOVD $168, R8
	SVC
	RET
