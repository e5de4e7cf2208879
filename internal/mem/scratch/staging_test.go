package scratch_test

import (
	"bytes"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// Pages that had gone back to the kernel would come back as zeros.
func TestReleasedStagingKeepsItsPages(t *testing.T) {
	const size = 3 << 20
	buffers, want := make([]scratch.Staging, 7), bytes.Repeat([]byte{7}, size)
	for i := range buffers {
		copy(buffers[i].Reserve(size), want)
	}
	for i := range buffers {
		buffers[i].Release()
	}
	for range 3 {
		debug.FreeOSMemory()
	}
	for i := range buffers {
		require.True(t, bytes.Equal(want, buffers[i].Reserve(size)), i)
	}
}

func TestStagingHasOneUserAtATime(t *testing.T) {
	var users sync.WaitGroup
	for user := range 12 {
		users.Go(func() {
			var s scratch.Staging
			for size := 0; size < 20_000; size += 37 {
				want := bytes.Repeat([]byte{byte(user)}, size)
				copy(s.Reserve(size), want)
				assert.True(t, bytes.Equal(want, s.Reserve(size)))
				if size%3 == 0 {
					s.Release()
				}
			}
		})
	}
	users.Wait()
}
