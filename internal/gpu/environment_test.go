package gpu

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNCCLGetsTheInterfaceThatReachedTheMaster(t *testing.T) {
	const variable = "NCCL_SOCKET_IFNAME"
	for _, name := range []string{variable, "NCCL_NSOCKS_PERTHREAD", "NCCL_SOCKET_NTHREADS"} {
		t.Setenv(name, "") // so that it is restored
	}
	require.NoError(t, os.Unsetenv(variable))
	require.NotContains(t, setDefaults(false, ""), variable)
	require.Contains(t, setDefaults(false, "eth1"), variable)
	require.Equal(t, "=eth1", os.Getenv(variable))
	require.NotContains(t, setDefaults(false, "eth2"), variable, "one that is set stays")
}
