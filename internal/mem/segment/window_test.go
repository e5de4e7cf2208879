package segment

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func newWindow(t *testing.T) (s *Segment, w *Window, shown []byte, ticket Ticket) {
	page := PageAlign(1)
	s, ticket, err := Create(4 * page)
	require.NoError(t, err)
	w, err = s.Window(page, 3*page)
	require.NoError(t, err)
	return s, w, s.Bytes()[page:], ticket
}

func TestWindowOutlivesItsSegment(t *testing.T) {
	s, w, shown, _ := newWindow(t)
	mem := w.Bytes()
	mem[1], shown[2] = 1, 2
	require.Equal(t, []byte{0, 1, 2}, shown[:3])
	require.NoError(t, s.Close())
	require.Equal(t, []byte{0, 1, 2}, mem[:3])
	w.Close()
	require.Equal(t, []byte{0, 0, 0}, mem[:3])
}

func TestDetachKeepsContentsAndShutsOthersOut(t *testing.T) {
	s, w, shown, _ := newWindow(t)
	mem, lo, hi := w.Bytes(), PageAlign(1)-1, 2*PageAlign(1)
	mem[0], mem[lo], mem[hi] = 1, 2, 3
	require.NoError(t, w.Detach(s, mem[lo:hi+1]))
	shown[lo], shown[hi], mem[1] = 8, 9, 4
	require.Equal(t, []byte{1, 2, 3, 0}, []byte{mem[0], mem[lo], mem[hi], shown[1]})
	w.Close()
	require.NoError(t, s.Close())
}

func TestCollectorUnmapsAForgottenWindow(t *testing.T) {
	s, w, _, ticket := newWindow(t)
	require.NoError(t, s.Close())
	mapped := func() bool {
		runtime.GC()
		maps, err := os.ReadFile("/proc/self/maps")
		return err != nil || strings.Contains(string(maps), fmt.Sprintf("%x", ticket.Token))
	}
	inside := w.Bytes()[5000:]
	require.Never(t, func() bool { return !mapped() }, 50*time.Millisecond, 10*time.Millisecond)
	runtime.KeepAlive(inside)
	require.Eventually(t, func() bool { return !mapped() }, time.Minute, time.Millisecond)
}
