package pace

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

func TestCallYieldsOnceWorkAndTimeHaveAddedUp(t *testing.T) {
	time.Sleep(period)
	work = 0
	before := yielded.Load()
	for range perLookup/perCall - 1 {
		Call(0)
	}
	require.Equal(t, before, yielded.Load())
	Call(0)
	require.Greater(t, yielded.Load(), before)
}

func TestYieldsDoNotStarveTheGlobalQueue(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var turns atomic.Int32
	var stop atomic.Bool
	defer stop.Store(true)
	go func() {
		for ; !stop.Load(); runtime.Gosched() {
			turns.Add(1)
		}
	}()
	const rounds = 100
	for range rounds * fairEvery {
		yield()
	}
	require.Greater(t, turns.Load(), int32(rounds/2))
}

// startOnOneCPU starts cmd with one CPU in its affinity mask, from which Go takes NumCPU.
// It leaves the goroutine locked, so that the narrowed thread ends with it.
func startOnOneCPU(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	var allowed, one linux.CPUSet
	if err := linux.Affinity(0, &allowed); err != nil {
		return err
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	one.Set(cpu)
	if err := linux.SetAffinity(0, &one); err != nil {
		return err
	}
	return cmd.Start()
}

func TestSpareProcRespectsTheUsersChoice(t *testing.T) {
	if flag.Arg(0) == "child" {
		SpareProc()
		fmt.Printf("%d CPU, %d P\n", runtime.NumCPU(), runtime.GOMAXPROCS(0))
		return
	}
	for choice, want := range map[string]string{"": "1 CPU, 2 P\n", "1": "1 CPU, 1 P\n", "3": "1 CPU, 3 P\n"} {
		var out strings.Builder
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m", "child")
		cmd.Env = append(os.Environ(), "GOMAXPROCS="+choice, "GORACE=atexit_sleep_ms=0")
		cmd.Stdout, cmd.Stderr = &out, &out
		started := make(chan error)
		go func() { started <- startOnOneCPU(cmd) }()
		require.NoError(t, <-started)
		require.NoError(t, cmd.Wait(), &out)
		require.Contains(t, out.String(), want, "GOMAXPROCS=%s", choice)
	}
}
