package disttest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// parent is the role of the process that plain "go test" starts. It is no rank.
type parent struct{ program string }

func newParent() (p *parent, err error) {
	p = new(parent)
	if p.program, err = os.Executable(); err != nil {
		return nil, err
	}
	if root, err = makeRoot(); err != nil {
		return nil, err
	}
	// Package testing reports the counters of all processes that write to this folder.
	if testing.CoverMode() != "" && testFlag("gocoverdir") == "" {
		dir := filepath.Join(root, "coverage")
		err = errors.Join(os.Mkdir(dir, 0o777), setTestFlags(map[string]string{"gocoverdir": dir}))
	}
	return p, err
}

func (*parent) finish(code int) (int, error) { return code, os.RemoveAll(root) }

func (p *parent) run(t *testing.T, r request) {
	t.Helper()
	showLauncher()
	ranks, skip := r.count(1)
	if skip != "" {
		t.Skip("disttest:", skip)
	}
	command := append([]string{p.program}, os.Args[1:]...)
	underMPI := r.Backend == "mpi" && (ranks > 1 || r.mpiBody != nil)
	if underMPI {
		mpirun, err := exec.LookPath("mpirun")
		if err != nil {
			t.Skip("disttest: backend mpi needs mpirun to start its ranks:", err)
		}
		command = append([]string{mpirun, "-np", strconv.Itoa(ranks)}, command...)
	}
	removeAfter(t)
	a, err := runRanks(t, r, ranks, command, underMPI)
	if err != nil {
		t.Fatal("disttest:", err)
	}
	a.passTo(t)
}

// runRanks runs the ranks of one call, and returns what they did.
func runRanks(t *testing.T, r request, ranks int, command []string, underMPI bool) (*report, error) {
	server, err := store.Listen("127.0.0.1:0", env.StoreToken.Get())
	if err != nil {
		return nil, err
	}
	defer server.Close() //nolint:errcheck // the ranks have ended
	o := assignment{Test: []byte(t.Name()), Call: r.call, Ranks: ranks, Store: server.Addr(), Root: root, Flags: childFlags(t)}
	if o.Dir, err = os.MkdirTemp(root, "logs"); err != nil { //nolint:usetesting // t.TempDir would shift the numbers of the test's own
		return nil, err
	}
	defer os.RemoveAll(o.Dir) //nolint:errcheck // Main removes root
	text, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	environ := append(cluster.Clean(os.Environ()), env.Disttest.Entry(string(text)), env.StoreToken.Entry(env.StoreToken.Get()),
		env.InitMethod.Entry(env.InitMethod.Get()),
		"GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE")) // by default the race detector pauses for 1 s at exit
	place := launcher.Place{Count: ranks, Size: ranks, Nodes: 1, MasterAddr: o.Store.Addr().String(), MasterPort: int(o.Store.Port()), RunID: "disttest"}
	job := launcher.Job{
		Command: command, Dir: startDir, Count: ranks, Grace: time.Second,
		Env:    func(rank int) []string { return slices.Concat(environ, place.Variables(rank)) },
		Stdout: io.Discard, Stderr: io.Discard, LogDir: o.Dir,
	}
	if underMPI {
		job.Count, job.LogDir, job.Grace = 1, filepath.Join(o.Dir, "mpirun"), slack
		job.Env = func(int) []string { return slices.Concat(mpirunDefaults(), environ) }
		if err := os.Mkdir(job.LogDir, 0o777); err != nil {
			return nil, err
		}
	}

	ctx := context.Background()
	if deadline, ok := t.Deadline(); ok { // for ranks that cannot even panic
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, deadline.Add(-margin(deadline)/4), errors.New("the ranks hang, and -timeout is nearly over"))
		defer cancel()
	}
	ended := launcher.Run(ctx, job)
	if crash, ok := errors.AsType[*launcher.RankError](ended); ok {
		crash.Log = ""
		if underMPI {
			said, _ := os.ReadFile(launcher.LogPath(job.LogDir, 0)) // the code alone is a report
			ended = mpirunError{fmt.Errorf("mpirun exited with code %d:\n%s", crash.ExitCode, said)}
		}
	}
	return readReport(o, ended)
}

// margin is how long before -timeout the ranks give up, so that this process can report them.
func margin(deadline time.Time) time.Duration { return min(time.Until(deadline)/4, 10*time.Second) }

// mpirunDefaults lets Open MPI start more ranks than there are cores, also in a
// container where the user is root.
func mpirunDefaults() []string {
	defaults := []string{"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"}
	if os.Geteuid() == 0 {
		defaults = append(defaults, "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
	}
	return defaults
}

// childFlags returns the flags of package testing in which a child differs.
func childFlags(t *testing.T) map[string]string {
	flags := map[string]string{
		"run": narrow(testFlag("run"), t.Name()), "count": "1", "shuffle": "off",
		"v": "true", // so that what was logged survives a crash
	}
	for _, name := range []string{"bench", "fuzz", "coverprofile", "cpuprofile", "memprofile", "blockprofile", "mutexprofile", "trace"} {
		flags[name] = ""
	}
	if testing.CoverMode() != "" {
		flags["gocoverdir"] = testFlag("gocoverdir")
	}
	if testFlag("cpu") != "" {
		flags["cpu"] = strconv.Itoa(runtime.GOMAXPROCS(0))
	}
	if deadline, ok := t.Deadline(); ok { // the ranks panic first, and so show where they are
		flags["timeout"] = max(time.Until(deadline)-margin(deadline), time.Millisecond).Round(time.Millisecond).String()
	}
	return flags
}
