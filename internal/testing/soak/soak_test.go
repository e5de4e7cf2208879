package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestMain(m *testing.M) {
	if text := os.Getenv(jobVariable); text != "" {
		os.Exit(rankMain(text))
	}
	os.Exit(m.Run())
}

func TestShortSoak(t *testing.T) {
	var out strings.Builder
	c := config{seed: 1, calls: 1200, faults: 18, parallel: 3, limit: 2 * time.Minute}
	require.NoError(t, c.run(&out))
	require.Contains(t, out.String(), "1200 calls and 18 faults")
}

func TestShortSoakOverTCP(t *testing.T) {
	var out strings.Builder
	c := config{seed: 2, calls: 1500, faults: 12, parallel: 2, limit: 2 * time.Minute, onlyTCP: true, hosts: 5}
	require.ErrorContains(t, c.run(&out), "-tcp needs hosts")
	c.addTestbeds(t)
	require.NoError(t, c.run(&out))
	require.Equal(t, strings.Count(out.String(), " passed "), strings.Count(out.String(), "tcp on hosts"), out.String())
	require.Contains(t, out.String(), "1500 calls and 12 faults")
}

// TestEveryFault has each fault at least once in shared memory, on hosts, and on MPI's hosts.
func TestEveryFault(t *testing.T) {
	testjob.OnlyInCI(t)
	c := config{seed: 3, calls: 2000, faults: 9 * faultsPerJob, parallel: 6, limit: 3 * time.Minute, hosts: 3}
	c.addTestbeds(t)
	launcher := testjob.Launchers(t)[0]
	c.mpiruns = []string{launcher.Path}
	underMPI, err := underMpirun(launcher.Path)
	require.NoError(t, err)
	underMPI.Name, underMPI.OnHosts = underMPI.Name+" on hosts", true
	for _, s := range []setting{{Name: "shared memory"}, {Name: "tcp on hosts", OnHosts: true}, underMPI} {
		c.setting = s.Name
		var out strings.Builder
		require.NoError(t, c.run(&out))
		for _, f := range faults {
			if f.suits(s) {
				require.Contains(t, out.String(), "× "+f.name+"\n")
			}
		}
	}
}

// TestEveryLauncher has a job on one host and a job on several under each.
func TestEveryLauncher(t *testing.T) {
	testjob.OnlyInCI(t)
	c := config{seed: 4, setting: "mpi", fault: "a cancellation", parallel: 2, limit: 3 * time.Minute, hosts: 3}
	c.addTestbeds(t)
	for _, l := range testjob.Launchers(t) {
		c.mpiruns = append(c.mpiruns, l.Path)
	}
	c.calls, c.faults = 400*len(c.mpiruns), 2*faultsPerJob*len(c.mpiruns)
	var out strings.Builder
	require.NoError(t, c.run(&out))
	require.Equal(t, len(c.mpiruns), strings.Count(out.String(), " on one host"), out.String())
	require.Equal(t, len(c.mpiruns), strings.Count(out.String(), " on hosts"), out.String())
}

func (c *config) addTestbeds(t *testing.T) {
	for range c.parallel {
		c.testbeds = append(c.testbeds, testjob.NewHosts(t, c.hosts).Script())
	}
}

func TestPlanHasWhatWasAskedFor(t *testing.T) {
	for _, c := range []config{{calls: 1e6, faults: 2000}, {calls: 12345}, {faults: 7}, {calls: 10, faults: 3, fault: "Init"}} {
		jobs, err := c.plan()
		require.NoError(t, err)
		var calls, faults int
		for _, j := range jobs {
			calls, faults = calls+j.Calls, faults+len(j.Faults)
			require.False(t, j.endsInInit() && j.Calls+len(j.Faults) > 1, j)
		}
		require.Equal(t, [2]int{c.calls, c.faults}, [2]int{calls, faults})
	}
	_, err := (&config{fault: "link"}).plan()
	require.ErrorContains(t, err, "no setting and fault")
}

func TestLeftoversAreFound(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, leftovers(dir))
	stray := exec.CommandContext(t.Context(), "sleep", "60")
	stray.Dir = dir
	require.NoError(t, stray.Start())
	require.ErrorContains(t, leftovers(dir), "left the process")
	require.NoError(t, stray.Process.Kill())
	require.Error(t, stray.Wait())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "stray"), nil, 0o600))
	require.ErrorContains(t, leftovers(dir), "left the files")
}
