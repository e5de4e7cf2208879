package control

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A call that never waits must see an interruption too, or a loop of such calls
// would keep Close out for ever.
func TestInterruptRefusesTheNextCall(t *testing.T) {
	m := NewMonitor(Config{Label: `"world"`, Ranks: []int{0}, Timeout: time.Minute}, NewPrivateTable(0, 1))
	require.NoError(t, m.Begin(context.Background(), &Header{Call: Barrier}, nil))
	m.End()
	m.Interrupt()
	require.ErrorContains(t, m.Begin(context.Background(), &Header{Call: Barrier}, nil), "was cut short")
}
