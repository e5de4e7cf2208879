package mpi_test

import (
	"testing"

	"github.com/lockstep/lockstep/mpi"
)

// These calls leave the library next to nothing to do, so they time the binding.
// scripts/compare -a mpi measures real traffic beside C.

func BenchmarkSendAndRecvAlone(b *testing.B) {
	self, buf := mpi.Self(), make([]float32, 2)
	for b.Loop() {
		r := get(mpi.Isend(self, buf[:1], 0, 0))
		get(mpi.Recv(self, buf[1:], 0, 0))
		get(r.Wait())
	}
}

func BenchmarkAllreduceAlone(b *testing.B) {
	self, dst, src := mpi.Self(), make([]float32, 2), make([]float32, 2)
	for b.Loop() {
		must(mpi.Allreduce(self, dst, src, mpi.Sum))
	}
}
