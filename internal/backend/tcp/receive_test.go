package tcp

import (
	"bytes"
	"context"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend"
)

// unconnected returns a group of two and its peer, to which a test hands bytes itself.
func unconnected() (*comm, *peer) {
	b := &Backend{open: context.Background(), peerOf: map[int]*peer{}, openGroups: map[groupKey]bool{}, generations: map[uint64]uint16{}}
	return b.connect([]int{0, 1}, 1), b.peer(1)
}

func frame(h header, payload []byte) []byte {
	var encoded [headerSize]byte
	h.encode(&encoded)
	return append(encoded[:], payload...)
}

// wholeMessages is the plain way to parse a stream. It returns one group's messages on
// channel Collectives, and whether a header was bad.
func wholeMessages(stream []byte, group groupKey) (messages [][]byte, bad bool) {
	for len(stream) >= headerSize {
		size, channel, kind := int(binary.LittleEndian.Uint32(stream[8:])), backend.Channel(stream[14]), frameKind(stream[15])
		ours := binary.LittleEndian.Uint64(stream) == group.id && binary.LittleEndian.Uint16(stream[12:]) == group.generation
		stream = stream[headerSize:]
		switch {
		case size > sizeLimit || channel >= backend.Channels || kind > receipt:
			return messages, true
		case kind == receipt:
			continue
		case size > len(stream):
			return messages, false
		case ours && channel == backend.Collectives:
			messages = append(messages, stream[:size])
		}
		stream = stream[size:]
	}
	return messages, false
}

// However the bytes are cut, and whenever the receives are posted, they get the same messages.
func FuzzParse(f *testing.F) {
	c, _ := unconnected()
	ours := header{group: c.key, size: 3, channel: backend.Collectives}
	other, answer, empty, long, absurd := ours, ours, ours, ours, ours
	other.group.generation, answer.kind, empty.size, long.size, absurd.size = 1, receipt, 0, 300, sizeLimit+1
	seed := bytes.Join([][]byte{
		frame(ours, []byte("abc")), frame(other, []byte("xyz")), frame(answer, nil), frame(empty, nil),
		frame(long, make([]byte, 300)), frame(ours, []byte("def")),
	}, nil)
	f.Add(seed, uint8(0), uint8(0))
	f.Add(seed, uint8(16), uint8(1))
	f.Add(seed[:len(seed)-1], uint8(6), uint8(200))
	f.Add(append(seed, frame(absurd, nil)...), uint8(255), uint8(3))

	f.Fuzz(func(t *testing.T, stream []byte, cut, postEvery uint8) {
		const room = 256
		c, p := unconnected()
		want, bad := wholeMessages(stream, c.key)
		var receives []backend.Operation
		var buffers [][]byte
		post := func() {
			buf := make([]byte, room)
			op, err := c.Recv(buf, 1, backend.Collectives)
			require.NoError(t, err)
			receives, buffers = append(receives, op), append(buffers, buf)
		}
		var err error
		for turn, rest := 0, stream; len(rest) > 0 && err == nil; turn++ {
			n := min(len(rest), int(cut)+1)
			err = p.parse(rest[:n])
			rest = rest[n:]
			if turn%(int(postEvery)+1) == 0 {
				post()
			}
		}
		require.Equal(t, bad, err != nil)
		require.LessOrEqual(t, p.in.buffered, 8*len(stream)+2*stagingSize, "memory for bytes that never came")

		p.fail(context.Canceled)
		for len(receives) <= len(want) {
			post()
		}
		for i, op := range receives {
			done, err := op.Poll()
			if i >= len(want) || len(want[i]) > room {
				require.Error(t, err)
				continue
			}
			require.True(t, done)
			require.Equal(t, append(bytes.Clone(want[i]), make([]byte, room-len(want[i]))...), buffers[i])
		}
	})
}

func TestAbsurdSizesAreRefused(t *testing.T) {
	c, p := unconnected()
	err := p.parse(frame(header{group: c.key, size: sizeLimit + 1}, nil))
	require.ErrorContains(t, err, "it announced a message of 268435457 bytes, and the limit is 268435456")
	require.Zero(t, p.in.buffered)
}

func TestClosedGroupsKeepNothing(t *testing.T) {
	c, p := unconnected()
	message := frame(header{group: c.key, size: 100_000, channel: backend.Collectives}, make([]byte, 100_000))
	require.NoError(t, p.parse(message))
	require.NoError(t, p.parse(message[:50_000]))
	require.Greater(t, p.in.buffered, 150_000)
	require.NoError(t, c.Close())
	require.NoError(t, p.parse(message[50_000:]))
	require.NoError(t, p.parse(message))
	require.Zero(t, p.in.buffered)
	require.Empty(t, p.links)

	// The next group with that id is another, and its messages may come before it opens.
	next := c.key
	next.generation++
	require.NoError(t, p.parse(frame(header{group: next, size: 1}, []byte{7})))
	buf := make([]byte, 1)
	op, err := c.backend.connect(c.ranks, 1).Recv(buf, 1, backend.Messages)
	require.NoError(t, err)
	done, err := op.Poll()
	require.NoError(t, err)
	require.True(t, done)
	require.Equal(t, []byte{7}, buf)
}
