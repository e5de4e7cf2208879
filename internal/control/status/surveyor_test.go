package status

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// The ranks are goroutines, and the clock is simulated.
func TestSurveyOfALargeJob(t *testing.T) {
	const size, window = 1000, 1500 * time.Millisecond
	for name, c := range map[string]struct {
		presence func(rank int) Presence
		dials    int64 // at most, by the rank that surveys
	}{
		"all answer":             {func(int) Presence { return Answered }, 32},
		"first relays frozen":    {func(rank int) Presence { return unless(rank%32 == 16, Silent) }, 64 + maxDirect},
		"first relays ended":     {func(rank int) Presence { return unless(rank%32 == 16, Ended) }, 64},
		"a block's three relays": {func(rank int) Presence { return unless(slices.Contains([]int{37, 48, 58}, rank), Silent) }, 34 + maxDirect},
		"a host of 40 cut off":   {func(rank int) Presence { return unless(rank/40 == 3, Silent) }, 36 + maxDirect},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hosts, ranks := make([]string, size), make([]*Surveyor, size)
				var dials atomic.Int64
				for rank := range ranks {
					hosts[rank] = fmt.Sprint("node", rank/40)
					ranks[rank] = &Surveyor{Rank: rank, Hosts: hosts, Own: func() *Survey { return answerOf(rank, State{}, 0) }}
					ranks[rank].Dial = func(ctx context.Context, peer int) (net.Conn, error) {
						if rank == 0 {
							dials.Add(1)
						}
						switch c.presence(peer) {
						case Ended:
							return nil, syscall.ECONNREFUSED
						case Silent:
							<-ctx.Done()
							return nil, ctx.Err()
						}
						near, far := net.Pipe()
						go ranks[peer].Serve(t.Context(), far)
						return near, nil
					}
				}
				near, far := net.Pipe()
				go ranks[0].Serve(t.Context(), far)
				began, all := time.Now(), new(Survey)
				require.NoError(t, ask(t.Context(), near, request{Whole: true, Window: window}, all.add))
				require.LessOrEqual(t, time.Since(began), window)
				for rank := range size {
					require.Equal(t, c.presence(rank), all.presence(rank), "rank %d", rank)
				}
				require.Len(t, all.States, 1)
				require.LessOrEqual(t, dials.Load(), c.dials)
			})
		})
	}
}

// unless returns p if there is a fault, and otherwise Answered.
func unless(fault bool, p Presence) Presence {
	if fault {
		return p
	}
	return Answered
}

func TestABadRequestGetsNoAnswer(t *testing.T) {
	s := &Surveyor{Hosts: []string{"a", "b"}, Own: func() *Survey { return answerOf(0, State{}, 0) }}
	for _, r := range []request{{First: -1, End: 1}, {End: 3}, {Window: -1}, {Window: MaxWindow + 1}} {
		near, far := net.Pipe()
		go s.Serve(t.Context(), far)
		require.NoError(t, ask(t.Context(), near, r, func(*Survey) { t.Errorf("%+v got an answer", r) }))
	}
}
