package control

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/mem/segment"
)

// These tests kill and freeze a real process. No launcher is involved, because it
// would end the survivor too.

const ticketVariable = "LOCKSTEP_TEST_TICKET"

func enter(t *testing.T, s *segment.Segment, member int, timeout time.Duration) *Monitor {
	t.Helper()
	require.NoError(t, s.Lock(member))
	m := NewMonitor(
		Config{Label: `"world"`, Member: member, Ranks: []int{4, 2}, Hosts: []string{2: "node2", 4: "node2"}, Timeout: timeout},
		NewNodeTable(s.Bytes(), member, 2, []int{0, 1}, s.Locked))
	require.NoError(t, m.Begin(context.Background(), &Header{Call: Barrier}, nil))
	return m
}

func waitInVain(m *Monitor) error { return m.Await(func() bool { return false }, Poll(0), nil) }

// withPeer returns member 0's monitor, and the process of member 1. Both are in a
// call. In that process it does not return.
func withPeer(t *testing.T, timeout time.Duration) (*Monitor, *os.Process) {
	var ticket segment.Ticket
	if text := os.Getenv(ticketVariable); text != "" {
		require.NoError(t, json.Unmarshal([]byte(text), &ticket))
		s, err := segment.Attach(ticket, NodeTableSize(2))
		require.NoError(t, err)
		m := enter(t, s, 1, time.Minute)
		fmt.Println("entered")
		t.Fatal(waitInVain(m))
	}

	s, ticket, err := segment.Create(NodeTableSize(2))
	require.NoError(t, err)
	m := enter(t, s, 0, timeout)
	text, err := json.Marshal(ticket)
	require.NoError(t, err)
	peer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	peer.Env = append(os.Environ(), ticketVariable+"="+string(text))
	out, err := peer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, peer.Start())
	t.Cleanup(func() {
		require.Error(t, peer.Wait())
		require.NoError(t, s.Close())
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "entered\n", line)
	return m, peer.Process
}

func TestKilledPeerIsLost(t *testing.T) {
	m, peer := withPeer(t, time.Minute)
	require.NoError(t, peer.Kill()) // it stays a zombie until the test ends
	var lost *PeerLostError
	require.ErrorAs(t, waitInVain(m), &lost)
	require.Equal(t, 2, lost.Rank)
	require.ErrorContains(t, lost, `Barrier #1 on group "world" cannot complete: rank 2 (node2) has ended`)
}

func TestFrozenPeerIsNamed(t *testing.T) {
	m, peer := withPeer(t, time.Second)
	require.NoError(t, peer.Signal(syscall.SIGSTOP))
	var timeout *TimeoutError
	require.ErrorAs(t, waitInVain(m), &timeout)
	require.Equal(t, []int{2}, timeout.Missing)
	require.ErrorContains(t, timeout, "timed out after 1s: rank 2 (node2) stopped in the middle of it")
}
