package main

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/settings"
)

func TestWhatSeveralHostsWouldUse(t *testing.T) {
	const fails = "-"
	for _, c := range []struct{ backend, method, usable, want string }{
		{"auto", "", "shm mpi ucc gloo tcp", "mpi mpi ucc ucc"},
		{"auto", "", "shm mpi gloo tcp", "mpi mpi gloo gloo"},
		{"auto", "", "shm tcp", "- tcp tcp tcp"},
		{"auto", "", "shm mpi tcp", "mpi mpi tcp tcp"},
		{"auto", "", "shm mpi nccl tcp", "mpi mpi tcp tcp"},
		{"auto", "file:///meeting", "shm mpi tcp", "tcp tcp tcp tcp"},
		{"mpi", "file:///meeting", "shm mpi tcp", "mpi mpi - -"},
		{"tcp", "", "shm mpi ucc tcp", "tcp tcp tcp tcp"},
		{"gloo", "", "shm gloo", "- gloo gloo gloo"},
		{"ucc", "", "shm mpi tcp", "- - - -"},
		{"shm", "", "shm mpi tcp", "- - - -"},
	} {
		var backends []dist.BackendStatus
		for name := range strings.FieldsSeq("shm mpi nccl ucc gloo tcp") {
			b := dist.BackendStatus{Name: name}
			if !slices.Contains(strings.Fields(c.usable), name) {
				b.Err = errors.New("it is not installed")
			}
			backends = append(backends, b)
		}
		var got []string
		for _, method := range launchMethods {
			text, err := method.backend(settings.Settings{Backend: c.backend, Job: settings.Job{InitMethod: c.method}}, backends)
			if err != nil {
				text = fails
			}
			name, _, _ := strings.Cut(text, ",")
			got = append(got, name)
		}
		require.Equal(t, c.want, strings.Join(got, " "), "%+v", c)
	}
}

func TestDoctorNamesTheBackendUnderEachLauncher(t *testing.T) {
	env := []string{"LOCKSTEP_UCC_LIBRARY=" + installed(t, "LOCKSTEP_TEST_UCC", "lib/libucc.so.1")}
	out := ends(t, start(t, env, distrun, "doctor"), 0)
	for _, line := range []string{"mpirun: mpi", "srun with PMI: mpi", "srun without PMI: ucc", "distrun or torchrun: ucc"} {
		require.Regexp(t, "(?m)^ok +several hosts +"+line, out)
	}
}
