#include "textflag.h"

TEXT ·handlerAddresses(SB), NOSPLIT, $0-16
	LEAQ handler<>(SB), AX
	MOVQ AX, handler+0(FP)
	LEAQ restorer<>(SB), AX
	MOVQ AX, restorer+8(FP)
	RET

// The kernel calls this with the signal in DI, and restores every register afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ DI
	MOVQ  ·signalPipe(SB), DI
	MOVQ  SP, SI
	MOVQ  $1, DX
	MOVQ  $1, AX // write
	SYSCALL
	POPQ  DI
	RET

TEXT restorer<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ $15, AX // rt_sigreturn
	SYSCALL
	RET
