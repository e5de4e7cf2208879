package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

const patience, tick = 30 * time.Second, 5 * time.Millisecond

const idle = `echo ready $RANK pid $$; while :; do sleep 0.05 & wait; done`

// A suite that starts under nohup ignores SIGHUP, and one in a script's background SIGINT.
// Its children would inherit that, and a shell cannot trap such a signal. But a signal
// that this process handles has its default action in a child.
func init() {
	if name := filepath.Base(os.Args[0]); name == "distrun" || name == "app" {
		return
	}
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
}

func awaitBoth(t *testing.T, p *testjob.Process, text string) {
	t.Helper()
	p.Await(t, text+" 0")
	p.Await(t, text+" 1")
}

func TestSignalsAreForwarded(t *testing.T) {
	p := script(t, "-n 2 --grace 1ms", `for s in INT TERM HUP USR1; do trap "echo $s $RANK" $s; done; trap 'exit 0' USR2; `+idle)
	awaitBoth(t, p, "ready")
	for _, name := range []string{"USR1", "HUP", "TERM", "INT"} {
		require.NoError(t, p.Signal(unix.SignalNum("SIG"+name)))
		awaitBoth(t, p, name)
	}
	require.NoError(t, p.Signal(syscall.SIGUSR2))
	require.Len(t, regexp.MustCompile(`(?m)^[A-Z1]+ [01]$`).FindAllString(ends(t, p, 0), -1), 8)
}

func TestNoRestartAfterTERM(t *testing.T) {
	p := script(t, "-n 2 --max-restarts 3", idle)
	awaitBoth(t, p, "ready")
	require.NoError(t, p.Signal(syscall.SIGTERM))
	require.NotContains(t, ends(t, p, 143), "restart")
}

func TestSecondInterruptKills(t *testing.T) {
	p := script(t, "-n 2", `trap 'echo INT $RANK' INT; `+idle)
	awaitBoth(t, p, "ready")
	require.NoError(t, p.Signal(syscall.SIGINT))
	awaitBoth(t, p, "INT")
	time.Sleep(250 * time.Millisecond)
	require.NoError(t, p.Signal(syscall.SIGINT))
	requireGone(t, ends(t, p, 130), 2)
}

func TestNohup(t *testing.T) {
	p := start(t, nil, "nohup", distrun, "-n", "2", "sh", "-c", `trap 'exit 0' USR1; `+idle)
	awaitBoth(t, p, "ready")
	require.NoError(t, p.Signal(syscall.SIGHUP))
	require.NoError(t, p.Signal(syscall.SIGUSR1))
	ends(t, p, 0)
}

func TestSuspendAndResume(t *testing.T) {
	p := script(t, "", `echo pid $$; exec sleep 100`)
	p.Await(t, "\n")
	rank := strings.Fields(p.Output())[1]
	require.NoError(t, p.Signal(syscall.SIGTSTP))
	require.Eventually(t, func() bool { return state(rank) == "T" && state(strconv.Itoa(p.Pid)) == "T" }, patience, tick)
	require.NoError(t, p.Signal(syscall.SIGCONT))
	require.Eventually(t, func() bool { return state(rank) == "S" }, patience, tick)
}

func TestTerminal(t *testing.T) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	number, err := linux.UnlockTerminal(fd)
	require.NoError(t, err)
	keyboard := os.NewFile(uintptr(fd), "terminal")
	defer keyboard.Close() //nolint:errcheck // the test is over
	require.NoError(t, keyboard.SetDeadline(time.Now().Add(patience)))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	cmd := exec.CommandContext(t.Context(), distrun, "-n", "2", "--tag-output", "sh", "-c",
		`trap 'n=$((n+1))' INT; read line; echo "read <$line>"; printf '\r50%%'
		until [ "$n" ]; do sleep 0.05 & wait; done; sleep 0.2; echo " got $n"`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr, cmd.Env = &syscall.SysProcAttr{Setsid: true, Setctty: true}, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	require.NoError(t, cmd.Start())
	require.NoError(t, terminal.Close())
	var screen strings.Builder
	enter := func(keys string, wants ...string) {
		_, err := keyboard.WriteString(keys)
		require.NoError(t, err)
		for _, want := range wants {
			for !strings.Contains(screen.String(), want) {
				_, err := io.CopyN(&screen, keyboard, 1)
				require.NoError(t, err, "%q is not in %q", want, screen.String())
			}
		}
	}
	enter("yes\n", "[0] read <yes>", "[1] read <>", "[0] 50%", "[1] 50%")
	screen.Reset()
	enter("\x03", " got 1\r\n")
	screen.Reset()
	enter("", " got 1\r\n")
	require.NoError(t, cmd.Wait())
}
