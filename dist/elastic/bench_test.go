package elastic

import (
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// BenchmarkRecovery reports the median time from a fault to the next finished step, with 4 ranks and
// 100 MB of state. Run it with -benchtime 7x.
func BenchmarkRecovery(b *testing.B) {
	const job = "-ballast 100000000 -pause 10ms -patience 2s"
	kill := func(c *cluster, world []sighting) { c.signalRank(world[1].pid, syscall.SIGKILL) }
	b.Run("one-host", func(b *testing.B) {
		timeRecovery(b, newCluster(b, nil, "-n 4 --max-restarts 1000", job).start(0), kill, func() {})
	})
	b.Run("four-hosts", func(b *testing.B) {
		c := newCluster(b, testjob.NewHosts(b, 4), "--nnodes 4 --node-rank NODE --master-addr node1 --max-restarts 1000", job)
		timeRecovery(b, c.start(0, 1, 2, 3), kill, func() {})
	})
	b.Run("vanished-host-patience-2s", func(b *testing.B) {
		c := newCluster(b, testjob.NewHosts(b, 4), "--nnodes 1:4 --rdzv-backend c10d --rdzv-endpoint node1", job)
		timeRecovery(b, c.start(0, 1, 2, 3), func(*cluster, []sighting) { c.hosts.LinkDown(b, 2) }, func() { c.hosts.LinkUp(b, 2) })
	})
	b.Run("torchrun-one-host", func(b *testing.B) {
		c := newCluster(b, testjob.NewHosts(b, 1), "", "")
		c.timeout = time.Hour
		c.launchers[0] = c.on(0, []string{testjob.Torchrun(b), "--nproc-per-node=4", "--max-restarts=1000", "testdata/restart.py", b.TempDir()})
		c.all = append(c.all, c.launchers[0])
		defer c.end(0, syscall.SIGTERM) // torchrun's ranks would outlive a SIGKILL
		timeRecovery(b, c, kill, func() {})
	})
}

func timeRecovery(b *testing.B, c *cluster, fault func(*cluster, []sighting), repair func()) {
	var times []time.Duration
	for world := c.awaitWorld(4, always); b.Loop(); {
		time.Sleep(time.Second)
		began, seen := time.Now(), len(c.sightings())
		fault(c, world)
		c.eventually("the next step", func() bool { return len(c.sightings()) > seen })
		times = append(times, c.sightings()[seen].at.Sub(began))
		repair()
		world = c.awaitWorld(4, began)
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds(), "median-s")
	b.ReportMetric(times[len(times)-1].Seconds(), "worst-s")
}

// BenchmarkOverhead reports what Run adds to a step of 10 ms on 2 ranks, against a plain loop.
// Run it with -benchtime 5x.
func BenchmarkOverhead(b *testing.B) {
	for _, shm := range []int{1, 0} {
		b.Run(fmt.Sprint("shm=", shm), func(b *testing.B) {
			stepTime := func(flags string) float64 {
				c := newCluster(b, nil, "-n 2 --max-restarts 1", "-pause 10ms -steps 300 "+flags)
				c.env = []string{fmt.Sprint("LOCKSTEP_SHM=", shm)}
				micros, err := strconv.ParseFloat(matches(c.start(0).requireSuccess(2), `a step took (\S+) µs`)[0], 64)
				require.NoError(b, err)
				return micros
			}
			var added []float64
			for b.Loop() {
				added = append(added, 100*(stepTime("")/stepTime("-plain")-1))
			}
			slices.Sort(added)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(added[len(added)/2], "median-%")
		})
	}
}
