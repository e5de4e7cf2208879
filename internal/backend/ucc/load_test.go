//go:build cgo && linux

package ucc

import (
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// inProcess runs body in a process of its own, since a library is loaded for good.
func inProcess(t *testing.T, name string, env []string, body func(t *testing.T)) {
	t.Run(name, func(t *testing.T) {
		job := testjob.Self(t, 1, append(testjob.UCCVariables(t), "UCX_NET_DEVICES=lo")...)
		job.Env = append(job.Env, env...)
		testjob.Launcher{}.OnRanks(t, job, func() { body(t) })
	})
}

func TestWhatIsWrongIsSaid(t *testing.T) {
	for variable, want := range map[string]string{
		"LOCKSTEP_UCC_LIBRARY=/no/libucc.so": "LOCKSTEP_UCC_LIBRARY=/no/libucc.so: .*No such file.*; set it to the path of libucc.so.1",
		"LOCKSTEP_UCC_LIBRARY=libm.so.6":     "not a UCC library",
		"UCC_LOG_LEVEL=FATAL":                "would hide failed transfers",
		"UCX_TLS=nothing":                    "UCC did not start: .*check UCX_TLS",
	} {
		inProcess(t, filepath.Base(variable), []string{variable}, func(t *testing.T) {
			_, err := Open(nil, netip.Addr{})
			require.Error(t, err)
			require.Regexp(t, want, err.Error())
		})
	}

	inProcess(t, "another UCX", nil, func(t *testing.T) {
		own := filepath.Join(filepath.Dir(env.UCCLibrary.Get()), "libucm.so.0")
		content, err := os.ReadFile(own)
		require.NoError(t, err)
		other := filepath.Join(t.TempDir(), ucxSoname) // only its name matters
		require.NoError(t, os.WriteFile(other, content, 0o600))
		file, err := os.Open(other)
		require.NoError(t, err)
		_, err = syscall.Mmap(int(file.Fd()), 0, 1, syscall.PROT_READ, syscall.MAP_PRIVATE)
		require.NoError(t, err)
		_, err = Probe()
		require.ErrorContains(t, err, "has already loaded "+other)
		require.ErrorContains(t, err, "LD_PRELOAD="+own)
	})
}

func TestGoKeepsItsSignals(t *testing.T) {
	inProcess(t, "after Open", nil, func(t *testing.T) {
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		b, err := Open(nil, netip.Addr{})
		require.NoError(t, err)
		require.NotZero(t, dl.Library{}.Symbol("ucs_status_string"), "UCX is loaded")

		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGHUP))
		<-hangups
		var nothing *int
		require.Panics(t, func() { *nothing = 1 })
		require.NoError(t, b.Close())
	})
}
