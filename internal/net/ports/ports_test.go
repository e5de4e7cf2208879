package ports

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestRacersFillTheRange(t *testing.T) {
	// On a host of its own, no other program has a port.
	testjob.Direct.OnRanks(t, testjob.Self(t, 1).On(testjob.NewHosts(t, 1)), func() {
		const low, count = 21000, 128
		t.Setenv(string(env.Ports), fmt.Sprintf("%d-%d", low, low+count-1))
		listeners, errs := make([]net.Listener, count), make([]error, count)
		var racers sync.WaitGroup
		for i := range count {
			racers.Go(func() { listeners[i], errs[i] = Listen([]string{"", "127.0.0.1"}[i%2]) })
		}
		racers.Wait()
		require.NoError(t, errors.Join(errs...))
		var got, want []int
		for i, listener := range listeners {
			got, want = append(got, listener.Addr().(*net.TCPAddr).Port), append(want, low+i)
		}
		require.ElementsMatch(t, want, got)

		_, err := Listen("127.0.0.1")
		require.ErrorIs(t, err, ErrExhausted)
		require.ErrorContains(t, err, "LOCKSTEP_PORTS=21000-21127")

		require.NoError(t, listeners[0].Close())
		t.Setenv(string(env.Ports), fmt.Sprint(got[0]))
		again, err := Listen("127.0.0.1")
		require.NoError(t, err)
		require.Equal(t, got[0], again.Addr().(*net.TCPAddr).Port)
	})
}
