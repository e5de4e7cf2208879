package netif

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOrder(t *testing.T) {
	var addrs []netip.Addr
	for _, text := range []string{"169.254.0.1", "fd00::1", "10.0.0.2", "10.0.0.1"} {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	require.Equal(t, "[10.0.0.2 10.0.0.1 fd00::1 169.254.0.1]", fmt.Sprint(bestFirst(addrs)))
}

func TestLoopbackIsPickedOnlyByName(t *testing.T) {
	for name, want := range map[string]bool{"lo": true, "": false, "nosuch0": false} {
		picked, names, err := Pick(Query{Name: name})
		require.NoError(t, err)
		require.Contains(t, names, "lo")
		require.Equal(t, want, slices.Contains(picked, Loopback), name)
	}
}
