package testjob

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Hosts are the separate hosts of one testbed, numbered from 0.
type Hosts struct {
	script, state string
	count         int
	jobs          atomic.Int32 // started without a launcher
}

// NewHosts makes count hosts, which last as long as the test. In a rank it
// returns nil.
func NewHosts(t testing.TB, count int) *Hosts {
	t.Helper()
	if IsRank() {
		return nil
	}
	if _, err := exec.LookPath("ip"); err != nil {
		Unavailable(t, "separate hosts need iproute2")
	}
	if os.Geteuid() != 0 || exec.CommandContext(t.Context(), "unshare", "--net", "--mount", "true").Run() != nil {
		Unavailable(t, "separate hosts need root, with the right to make namespaces")
	}
	module, err := exec.CommandContext(t.Context(), "go", "env", "GOMOD").Output()
	if err != nil {
		t.Fatalf("go env GOMOD: %v", err)
	}
	state, err := os.MkdirTemp("", "testbed") //nolint:usetesting // t.TempDir is too long for Slurm's sockets
	if err != nil {
		t.Fatal(err)
	}
	h := &Hosts{script: filepath.Join(filepath.Dir(string(module)), "scripts", "testbed"), state: state, count: count}
	h.removeAfter(t)
	h.do(t, "up", strconv.Itoa(count))
	return h
}

// removeAfter leaves the removal to a process that waits for its input to close,
// so that it happens even if this process is killed.
func (h *Hosts) removeAfter(t testing.TB) {
	t.Helper()
	words := slices.Concat([]string{"-c", `read -r _; exec "$@"`, "sh"}, h.words("down"))
	remover := exec.Command("sh", words...)
	remover.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of Ctrl-C's reach
	input, err := remover.StdinPipe()
	if err == nil {
		err = remover.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = input.Close() // Wait reports what matters
		if err := remover.Wait(); err != nil {
			t.Errorf("removing the testbed in %s: %v", h.state, err)
		}
	})
}

// HostName returns the name of a host: node1 for host 0.
func HostName(host int) string { return fmt.Sprint("node", host+1) }

// HostAddress returns the address of a host, for a process that cannot look up its name.
func HostAddress(host int) string { return fmt.Sprint("10.213.0.", host+1) }

// Command returns the words that run command on a host. The process that they
// start becomes the command.
func (h *Hosts) Command(host int, command ...string) []string {
	return append(h.words("on", HostName(host)), command...)
}

// StartSlurm starts Slurm, for Srun and for sbatch. Each host has 16 CPUs in its
// eyes. In a rank it does nothing.
func (h *Hosts) StartSlurm(t testing.TB) {
	t.Helper()
	if IsRank() {
		return
	}
	if len(inPath("srun", "slurmd", "slurmctld")) < 3 {
		Unavailable(t, "Slurm is not installed")
	}
	h.do(t, "slurm")
}

// Sent returns how many bytes have left a host, with the headers of all protocols.
func (h *Hosts) Sent(t testing.TB, host int) int64 {
	t.Helper()
	return h.number(t, "sent", HostName(host))
}

// SentToItself is Sent for the traffic that stays on the host.
func (h *Hosts) SentToItself(t testing.TB, host int) int64 {
	t.Helper()
	return h.number(t, "on", HostName(host), "cat", "/sys/class/net/lo/statistics/tx_bytes")
}

func (h *Hosts) number(t testing.TB, args ...string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(strings.TrimSpace(h.do(t, args...)), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// LinkDown cuts a host off. No connection is closed: packets vanish.
func (h *Hosts) LinkDown(t testing.TB, host int) {
	t.Helper()
	h.do(t, "link", HostName(host), "down")
}

// LinkUp undoes LinkDown.
func (h *Hosts) LinkUp(t testing.TB, host int) {
	t.Helper()
	h.do(t, "link", HostName(host), "up")
}

// LimitRate limits what each host sends, in Mbit/s.
func (h *Hosts) LimitRate(t testing.TB, mbits int) {
	t.Helper()
	h.do(t, "rate", strconv.Itoa(mbits))
}

// Script returns the words that run scripts/testbed on these hosts.
func (h *Hosts) Script() []string { return h.words() }

func (h *Hosts) words(args ...string) []string {
	return append([]string{"env", "TESTBED=" + h.state, h.script}, args...)
}

func (h *Hosts) do(t testing.TB, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	words := h.words(args...)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("testbed %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}
