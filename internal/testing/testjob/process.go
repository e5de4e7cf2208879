package testjob

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A Process is a rank that was started without a launcher.
type Process struct {
	*os.Process
	deadline time.Time
	ended    chan struct{}
	exitCode int // set before ended is closed
	output   transcript
}

// Start starts the ranks of job without a launcher, and returns them in rank order.
// Each has RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, unless job.Env
// overrides them. Nothing ends a rank when another fails, until the test is over.
func Start(t testing.TB, job Job) []*Process {
	t.Helper()
	placement := job.placement(t)
	address, port := "127.0.0.1", 0
	if job.Hosts == nil {
		port = FreePort(t)
	} else {
		address, port = HostName(placement[0]), 20000+int(job.Hosts.jobs.Add(1))
	}
	onHost := map[int]int{}
	var ranks []*Process
	for rank, host := range placement {
		words := job.Command
		if job.Hosts != nil {
			words = job.Hosts.Command(host, words...)
		}
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Env = slices.Concat(os.Environ(), []string{
			fmt.Sprint("RANK=", rank), fmt.Sprint("LOCAL_RANK=", onHost[host]), fmt.Sprint("WORLD_SIZE=", len(placement)),
			"MASTER_ADDR=" + address, fmt.Sprint("MASTER_PORT=", port),
		}, job.variables())
		onHost[host]++
		ranks = append(ranks, start(t, cmd, job.timeout()))
	}
	return ranks
}

func start(t testing.TB, cmd *exec.Cmd, timeout time.Duration) *Process {
	t.Helper()
	p := &Process{deadline: time.Now().Add(timeout), ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.output, &p.output, 10*time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.Process = cmd.Process
	go func() {
		_ = cmd.Wait() // the exit code says it
		p.exitCode = cmd.ProcessState.ExitCode()
		close(p.ended)
	}()
	t.Cleanup(func() {
		_ = p.Kill() // it has usually ended
		<-p.ended
	})
	return p
}

// Output returns what the rank has printed so far.
func (p *Process) Output() string { return p.output.String() }

// Wait waits for the rank's end. The exit code is -1 if a signal ended it. A rank
// that outlasts the job's timeout fails the test.
func (p *Process) Wait(t testing.TB) Result {
	t.Helper()
	if !p.endsInTime() {
		t.Fatalf("a rank did not end in time:\n%s", p.Output())
	}
	return Result{Output: p.Output(), ExitCode: p.exitCode}
}

func (p *Process) endsInTime() bool {
	select {
	case <-p.ended:
	case <-time.After(time.Until(p.deadline)):
	}
	return p.hasEnded()
}

func (p *Process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Await waits until the rank has printed text.
func (p *Process) Await(t testing.TB, text string) {
	t.Helper()
	for {
		over := p.hasEnded() || time.Now().After(p.deadline)
		if strings.Contains(p.Output(), text) {
			return
		}
		if over {
			t.Fatalf("a rank never printed %q:\n%s", text, p.Output())
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// runDirect returns the ranks' output in rank order, and the first exit code that is not 0.
func runDirect(t testing.TB, job Job) (all Result) {
	t.Helper()
	late := false
	for _, p := range Start(t, job) {
		if p.endsInTime() {
			all.ExitCode = cmp.Or(all.ExitCode, p.exitCode)
		} else {
			late = true
		}
		all.Output += p.Output()
	}
	if late {
		t.Fatalf("%v did not end within %v:\n%s", job.Command, job.timeout(), all.Output)
	}
	return all
}

// FreePort returns a TCP port that was free on loopback a moment ago.
func FreePort(t testing.TB) int {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	port := listener.Addr().(*net.TCPAddr).Port
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	return port
}

// A transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
