package shm

// Hints to the CPU, in assembly. They change only speed.

// relax says that this is a spin, which spares the core's other thread.
func relax()

// prefetchToWrite starts to take the lines of size bytes from p on, at least one, away
// from other cores.
//
//go:noescape
func prefetchToWrite(p *byte, size int)

// currentCPU returns a number that differs between CPUs, or zero if the system does not tell.
func currentCPU() uint32
