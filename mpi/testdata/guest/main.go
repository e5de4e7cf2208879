// Guest uses an MPI that host.c, which the test links in, starts and ends.
package main

/*
#include <stdint.h>
#include <stdlib.h>
uintptr_t host_start(void);
int host_count_ranks(uintptr_t comm);
int host_stop(void);
*/
import "C"

import (
	"fmt"
	"log"
	"runtime"

	"github.com/lockstep/lockstep/mpi"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	runtime.LockOSThread()
	raw := C.host_start()
	check(mpi.Init())
	theirs, err := mpi.CommFromHandle(uintptr(raw))
	check(err)
	inGo := []int{1}
	check(mpi.Allreduce(theirs, inGo, inGo, mpi.Sum))
	if theirs.Free() == nil {
		log.Fatal("freed the host's communicator")
	}
	ours, err := mpi.World().Dup()
	check(err)
	inC := C.host_count_ranks(C.uintptr_t(ours.Handle()))
	check(ours.Free())
	check(mpi.Finalize())
	after := C.host_count_ranks(raw)
	fmt.Printf("%v: in Go %d, in C %d, after Finalize %d, handler restored %d\n", mpi.QueryThread(), inGo[0], inC, after, C.host_stop())
	C.exit(0) // as a C program would: MPICH 5 needs its exit handler to run
}
