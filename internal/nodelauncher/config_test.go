package nodelauncher

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/settings"
)

func TestMasterAddress(t *testing.T) {
	for given, want := range map[string]string{"head": "head", `"head"`: "head", "[::1]": "::1"} {
		t.Setenv("MASTER_ADDR", given)
		for _, cfg := range []Config{{MasterAddr: given}, {Nodes: 2}} {
			cfg, err := cfg.Complete(settings.Settings{})
			require.NoError(t, err)
			require.Equal(t, want, cfg.MasterAddr)
		}
	}
	for given, want := range map[string]string{"a b": "not a host name", "n[1-2]": "not a host name", "tcp://a": "no scheme", "a:1": "holds a port"} {
		t.Setenv("MASTER_ADDR", given)
		for _, cfg := range []Config{{MasterAddr: given}, {Nodes: 2}} {
			_, err := cfg.Complete(settings.Settings{})
			require.ErrorContains(t, err, want)
		}
	}
}
