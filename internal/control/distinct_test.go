package control

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A channelMember is a member of a group of goroutines.
type channelMember struct {
	rank  int
	links [][]chan []byte // by sender and receiver
	sent  int
}

func (m *channelMember) Rank() int { return m.rank }
func (m *channelMember) Size() int { return len(m.links) }

func (m *channelMember) AllGather(all, mine []byte) error {
	bounds := make([]int, m.Size()+1)
	for i := range bounds {
		bounds[i] = i * len(mine)
	}
	return m.AllGatherUneven(all, bounds, mine, len(mine))
}

func (m *channelMember) AllGatherUneven(all []byte, bounds []int, mine []byte, longest int) (err error) {
	m.sent += len(mine)
	for _, link := range m.links[m.rank] {
		link <- mine
	}
	for peer, links := range m.links {
		block := <-links[m.rank]
		if len(block) != bounds[peer+1]-bounds[peer] || len(block) > longest {
			err = fmt.Errorf("member %d sent %d bytes", peer, len(block))
		}
		copy(all[bounds[peer]:], block)
	}
	return err
}

func TestAllGatherDistinctSendsEachValueOnce(t *testing.T) {
	type value [11]byte
	rapid.Check(t, func(t *rapid.T) {
		kinds := rapid.SliceOfN(rapid.ByteRange(0, 3), 1, 30).Draw(t, "kinds")
		size := len(kinds)
		values, distinct, links := make([]value, size), map[value]bool{}, make([][]chan []byte, size)
		for member, kind := range kinds {
			for i := range values[member] {
				values[member][i] = kind * byte(i+1)
			}
			distinct[values[member]] = true
			for range size {
				links[member] = append(links[member], make(chan []byte, 2))
			}
		}
		members, results, errs := make([]channelMember, size), make([]Distinct[value], size), make([]error, size)
		var running sync.WaitGroup
		for rank := range members {
			members[rank] = channelMember{rank: rank, links: links}
			running.Go(func() { results[rank], errs[rank] = AllGatherDistinct(&members[rank], values[rank]) })
		}
		running.Wait()
		require.NoError(t, errors.Join(errs...))
		sent := 0
		for rank, result := range results {
			sent += members[rank].sent
			require.Len(t, result.Values, len(distinct))
			for member, want := range values {
				require.Equal(t, want, *result.Of(member))
			}
		}
		require.Equal(t, size*len(valueDigest{})+len(distinct)*len(value{}), sent)
	})
}
