#include "go_asm.h"
#include "textflag.h"

// DI, SI and DX are the next bytes of Dst, Data and Own, and CX how many remain.
// R8 to R10 are Stride, Count and OwnIndex.
#define LOAD_ARGS \
	MOVQ Args_Dst(AX), DI      \
	MOVQ Args_Data(AX), SI     \
	MOVQ Args_Own(AX), DX      \
	MOVQ Args_Size(AX), CX     \
	MOVQ Args_Stride(AX), R8   \
	MOVQ Args_Count(AX), R9    \
	MOVQ Args_OwnIndex(AX), R10

// ROW points BX at row AX, which is at R11 unless it is the own one.
#define ROW \
	MOVQ    R11, BX \
	CMPQ    AX, R10 \
	CMOVQEQ DX, BX

// PASS sums width bytes at a time for as long as they fit. first loads from BX, add
// adds from it, and store writes to DI.
#define PASS(width, first, add, store, again, rows, more, done) \
again:               \
	CMPQ CX, $width  \
	JLT  done        \
	XORQ AX, AX      \
	MOVQ SI, R11     \
	ROW              \
	first            \
	JMP  more        \
rows:                \
	ADDQ R8, R11     \
	ROW              \
	add              \
more:                \
	INCQ AX          \
	CMPQ AX, R9      \
	JLT  rows        \
	store            \
	ADDQ $width, DI  \
	ADDQ $width, SI  \
	ADDQ $width, DX  \
	SUBQ $width, CX  \
	JMP  again       \
done:

// QUIET replaces the NaNs in a register with those of nan. Predicate 3 is "unordered".
#define QUIET32(v, mask, nan) VCMPPS $3, v, v, mask; VBLENDVPS mask, nan, v, v
#define QUIET64(v, mask, nan) VCMPPD $3, v, v, mask; VBLENDVPD mask, nan, v, v

#define LOAD_4 VMOVUPS (BX), Y0; VMOVUPS 32(BX), Y1; VMOVUPS 64(BX), Y2; VMOVUPS 96(BX), Y3
#define ADD_4(ADD) ADD (BX), Y0, Y0; ADD 32(BX), Y1, Y1; ADD 64(BX), Y2, Y2; ADD 96(BX), Y3, Y3
#define STORE(QUIET, v, offset) QUIET(v, Y4, Y5); VMOVUPS v, offset(DI)
#define STORE_4(QUIET) STORE(QUIET, Y0, 0); STORE(QUIET, Y1, 32); STORE(QUIET, Y2, 64); STORE(QUIET, Y3, 96)
#define LOAD_1(MOVE, v) MOVE (BX), v
#define ADD_1(ADD, v) ADD (BX), v, v
#define STORE_SCALAR(QUIET, MOVE) QUIET(X0, X4, X5); MOVE X0, (DI)

#define SUM(QUIET, ADD, size, MOVE_SCALAR, ADD_SCALAR) \
	LOAD_ARGS                                                                                                 \
	PASS(128, LOAD_4, ADD_4(ADD), STORE_4(QUIET), again4, rows4, more4, done4)                                \
	PASS(32, LOAD_1(VMOVUPS, Y0), ADD_1(ADD, Y0), STORE(QUIET, Y0, 0), again1, rows1, more1, done1)           \
	PASS(size, LOAD_1(MOVE_SCALAR, X0), ADD_1(ADD_SCALAR, X0), STORE_SCALAR(QUIET, MOVE_SCALAR), again0, rows0, more0, done0) \
	VZEROUPPER

TEXT ·Float32(SB), NOSPLIT, $0-8
	MOVL         $0x7fc00000, AX
	VMOVD        AX, X5
	VPBROADCASTD X5, Y5
	MOVQ         a+0(FP), AX
	SUM(QUIET32, VADDPS, 4, VMOVSS, VADDSS)
	RET

TEXT ·Float64(SB), NOSPLIT, $0-8
	MOVQ         $0x7ff8000000000000, AX
	VMOVQ        AX, X5
	VPBROADCASTQ X5, Y5
	MOVQ         a+0(FP), AX
	SUM(QUIET64, VADDPD, 8, VMOVSD, VADDSD)
	RET
