package dist_test

import (
	"testing"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// withoutUCC hides a UCC that the tests' environment may name.
const withoutUCC = "LOCKSTEP_UCC_LIBRARY="

// A way is how a job on several hosts is started, and the backend that it then has.
type way struct {
	name, backend string
	launcher      func(*testing.T, *testjob.Hosts) testjob.Launcher // nil for none
	env           []string
}

var (
	overOpenMPI    = way{name: "openmpi", backend: "mpi", launcher: mpirun(true)}
	overMPICH      = way{name: "mpich", backend: "mpi", launcher: mpirun(false), env: []string{"UCX_TLS=tcp"}}
	overTCP        = way{name: "tcp", backend: "tcp", env: []string{"LOCKSTEP_BACKEND=tcp"}}
	overLastResort = way{name: "tcp as the last resort", backend: "tcp", env: []string{withoutUCC}}
	overGloo       = way{name: "gloo", backend: "gloo", env: []string{"LOCKSTEP_BACKEND=gloo"}}
	overUCC        = way{name: "ucc", backend: "ucc", env: []string{"LOCKSTEP_BACKEND=ucc"}}
)

// prepare returns the launcher, and a job that lacks only its ranks. build returns the
// program's path.
func (w way) prepare(t *testing.T, build func(tags ...string) string) (testjob.Launcher, testjob.Job) {
	t.Helper()
	l, job := testjob.Direct, testjob.Job{Env: w.env}
	if w.launcher != nil {
		l = w.launcher(t, nil)
	}
	var tags []string
	switch w.backend {
	case "gloo":
		tags = append(tags, testjob.GlooTag(t))
	case "ucc":
		job.Env = append(testjob.UCCVariables(t), job.Env...)
	}
	job.Command = []string{build(tags...)}
	return l, job
}
