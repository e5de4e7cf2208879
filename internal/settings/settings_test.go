package settings

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/settings/env"
)

func TestOptionsOverrideVariables(t *testing.T) {
	t.Setenv("LOCKSTEP_BACKEND", " MPI\r")
	t.Setenv("LOCKSTEP_TIMEOUT", `"1.5"`)
	t.Setenv("LOCKSTEP_INIT_TIMEOUT", "2h")
	t.Setenv("LOCKSTEP_SHM", "Off")
	t.Setenv("NCCL_DEBUG", "")
	s, err := Read([]func(*Settings) error{func(s *Settings) error { return SetTimeout(&s.InitTimeout, time.Minute) }}, DefaultTimeout)
	require.NoError(t, err)
	require.Equal(t, Settings{"mpi", 1500 * time.Millisecond, Job{Shm: false, InitTimeout: time.Minute, LocalRank: -1, NCCLAttempts: 5}}, s)
}

func FuzzTimeout(f *testing.F) {
	for _, seed := range []string{"90", "1.5", "10m", "1e30", "NaN", "-1", "999999999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := env.ParseDuration(text); err == nil && d < 0 {
			require.Equal(t, byte('-'), text[0], "a large value must not wrap")
		}
	})
}
