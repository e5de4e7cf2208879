package status

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGoroutinesAtOnePlaceAreCounted(t *testing.T) {
	var mu sync.RWMutex
	mu.Lock()
	defer mu.Unlock()
	for range 100 {
		go func() { <-t.Context().Done() }()
	}
	for range 3 {
		go func() {
			mu.RLock()
			defer mu.RUnlock()
		}()
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		all := goroutines()
		for in, count := range map[string]int{"a channel receive": 100, "sync.(*RWMutex).RLock": 3} {
			require.True(c, slices.ContainsFunc(all, func(g Goroutine) bool { return g.In == in && g.Count == count }), "%v", all)
		}
	}, time.Minute, time.Millisecond)
}
