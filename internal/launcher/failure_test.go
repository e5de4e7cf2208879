package launcher

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCause(t *testing.T) {
	require.Nil(t, Cause(nil))
	for name, failures := range map[string][]*RankError{
		"the first":                {{Rank: 7, Lost: -1}, {Rank: 1, Lost: -1, Signal: syscall.SIGABRT}},
		"not one that lost a peer": {{Rank: 1, Lost: 7}, {Rank: 7, Lost: -1}},
		"one that was killed":      {{Rank: 1, Lost: -1}, {Rank: 7, Lost: -1, Signal: syscall.SIGKILL}},
		"the start of a chain":     {{Rank: 1, Lost: 7}, {Rank: 7, Lost: 3}},
		"the first of a circle":    {{Rank: 7, Lost: 1}, {Rank: 1, Lost: 7}},
	} {
		require.Equal(t, 7, Cause(failures).Rank, name)
	}
}
