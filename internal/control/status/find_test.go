package status

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRanksAreGroupedByJob(t *testing.T) {
	addresses := []Address{
		{Launch: 1, Rank: 1, Size: 2}, // it has yet to meet the next
		{Launch: 1, Job: 5, Size: 2},
		{Launch: 1, Job: 6, Size: 2},
		{Launch: 2, Rank: 1, Size: 2},
		{Launch: 2, Size: 2},
		{Launch: 2, Size: 2}, // no job has a rank twice
	}
	var locals []Local
	for i, a := range addresses {
		locals = append(locals, Local{Address: a, PID: i})
	}
	var got [][]int
	for _, job := range groupByJob(locals) {
		var pids []int
		for _, l := range job {
			pids = append(pids, l.PID)
		}
		got = append(got, pids)
	}
	require.Equal(t, [][]int{{1, 0}, {2}, {4, 3}, {5}}, got)
}

func TestAnotherProtocolIsNotRead(t *testing.T) {
	_, ok := parseAddress(addressPrefix + "2/1/2/3/4/X")
	require.False(t, ok)
}

func FuzzAddress(f *testing.F) {
	want := Address{Launch: 1<<64 - 1, Job: 0xabc, Rank: 3, Size: 4}
	got, _ := parseAddress(want.name())
	require.Equal(f, want, got)
	f.Add(want.name())
	f.Fuzz(func(t *testing.T, name string) {
		if a, ok := parseAddress(name); ok {
			again, _ := parseAddress(a.name())
			require.Equal(t, a, again)
		}
	})
}
