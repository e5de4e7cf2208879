package dist

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOptionsOverrideVariables(t *testing.T) {
	t.Setenv("LOCKSTEP_BACKEND", " MPI\r")
	t.Setenv("LOCKSTEP_TIMEOUT", `"1.5"`)
	t.Setenv("LOCKSTEP_INIT_TIMEOUT", "2h")
	t.Setenv("LOCKSTEP_SHM", "Off")
	s, err := initSettings([]Option{WithInitTimeout(time.Minute)})
	require.NoError(t, err)
	require.Equal(t, settings{
		groupSettings{backend: "mpi", timeout: 1500 * time.Millisecond},
		jobSettings{shm: false, initTimeout: time.Minute, localRank: -1, device: defaultDeviceSettings()},
	}, s)
}

func FuzzParseDuration(f *testing.F) {
	for _, seed := range []string{"90", "1.5", "10m", "1e30", "NaN", "-1", "999999999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := parseDuration(text); err == nil && d < 0 {
			require.Equal(t, byte('-'), text[0], "a large value must not wrap")
		}
	})
}
