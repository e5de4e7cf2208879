package mpi_test

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

// availableMemory is the lesser of what the machine and a container have left.
func availableMemory() int {
	var kib int
	_, rest, _ := strings.Cut(string(get(os.ReadFile("/proc/meminfo"))), "MemAvailable:")
	get(fmt.Sscan(rest, &kib))
	text, _ := os.ReadFile("/sys/fs/cgroup/memory.max")
	if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return min(limit, kib<<10)
	}
	return kib << 10
}

func TestJobMoreElementsThanAnIntHolds(t *testing.T) {
	if !testjob.IsRank() {
		if testing.Short() {
			t.Skip("it moves many gigabytes")
		}
		if have := availableMemory(); have < 8<<30 {
			t.Skipf("it needs 8 GiB of memory, and %d MiB are available", have>>20)
		}
		eachLibrary(t, func(t *testing.T, l library) {
			// Page faults would be most of the time, so malloc keeps its memory, in huge pages.
			job := l.self(t, 2, "MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=4294967296", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1")
			job.Command[0], job.Timeout = plain(t), 5*time.Minute
			l.MustRun(t, job)
		})
		return
	}
	require.NoError(t, mpi.Init())
	world, rank, _, _, _ := place()
	size := 1<<31 + 12345
	if strings.HasPrefix(get(mpi.Library()).Name, "Open MPI v4") {
		size += 1 << 29 // 2.5 GiB; on the others, less saves time
	}
	buf := make([]byte, size)
	_ = linux.Madvise(buf, linux.HugePage) // only for speed
	// The period is a prime, so a piece in the wrong place shows.
	tile := func(factor int) []byte {
		b := make([]byte, 65521)
		for i := range b {
			b[i] = byte((i + i>>8) * factor)
		}
		return b
	}
	fill := func(factor int) {
		for rest, b := buf, tile(factor); len(rest) > 0; {
			rest = rest[copy(rest, b):]
		}
	}
	check := func(what string, factor int) {
		for at, b := 0, tile(factor); at < size; at += len(b) {
			if n := min(len(b), size-at); !bytes.Equal(buf[at:at+n], b[:n]) {
				must(fmt.Errorf("%s: wrong near byte %d", what, at))
			}
		}
	}

	if rank == 0 {
		fill(1)
		must(mpi.Send(world, buf, 1, 0))
	} else {
		require.Equal(t, size, get(mpi.Recv(world, buf, 0, 0)).Count)
		check("Recv", 1)
		fill(3)
	}
	must(mpi.Bcast(world, buf, 1))
	check("Bcast", 3)
	must(mpi.Allreduce(world, buf, buf, mpi.Sum)) // our arithmetic
	check("Sum", 6)
	if rank == 0 {
		clear(buf)
	}
	must(mpi.Allreduce(world, buf, buf, mpi.Xor)) // the library's
	check("Xor", 6)

	// Rank 1's block has an offset, and rank 0's a count, beyond an int.
	layout := mpi.Layout{Counts: []int{size - 100, 100}}
	if rank == 0 {
		clear(buf[size-100:])
	} else {
		clear(buf[:size-100])
	}
	must(mpi.Allgatherv(world, buf, layout, buf))
	check("Allgatherv", 6)
	require.NoError(t, mpi.Finalize())
}
