package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/ncclbind"
)

// A model has gradients of one element on the device. Its kernels are copies.
type model struct {
	testing.TB
	device  *ncclbind.Device
	memory  ncclbind.Buffer[int] // the gradients, which start as 0, and then a 1
	streams [2]ncclbind.Stream
}

const layers = 8

func newModel(t testing.TB) *model {
	d, err := ncclbind.OpenDevice(dist.DeviceIndex())
	require.NoError(t, err)
	m := &model{TB: t, device: d}
	m.memory, err = ncclbind.Alloc[int](d, layers+1)
	require.NoError(t, err)
	for i := range m.streams {
		m.streams[i], err = d.NewStream()
		require.NoError(t, err)
	}
	require.NoError(t, ncclbind.Upload(m.memory, append(make([]int, layers), 1), d.DefaultStream()))
	t.Cleanup(func() {
		m.set("OPEN", layers)
		if !t.Failed() { // or the device may never be idle
			require.NoError(t, errors.Join(m.memory.Free(), m.streams[0].Close(), m.streams[1].Close(), d.Close()))
		}
	})
	return m
}

func (m *model) set(name string, value int) {
	m.Setenv("LOCKSTEP_TEST_DOUBLE_"+name, strconv.Itoa(value))
}

func (m *model) gradient(i, stream int) dist.Buffer {
	return dist.DeviceSlice[int](m.memory.Sub(i, i+1).Ptr(), 1).OnStream(m.streams[stream].Handle())
}

// compute queues a kernel that sets gradient i to 1, once the gate is open.
func (m *model) compute(i, stream, gate int) {
	m.set("GATE", gate)
	require.NoError(m, ncclbind.Copy(m.memory.Sub(i, i+1), m.memory.Sub(layers, layers+1), m.streams[stream]))
	m.set("GATE", 0)
}

func (m *model) read(n int) []int {
	values := make([]int, n)
	require.NoError(m, ncclbind.Download(values, m.memory.Sub(0, n), m.device.DefaultStream()))
	return values
}

func (m *model) start(ctx context.Context, g *dist.Group, i int) *dist.Work {
	w, err := g.StartAllReduce(ctx, m.gradient(i, 0), dist.Sum)
	require.NoError(m, err)
	return w
}

func (m *model) awaitLaunches(n int) {
	require.Eventually(m, func() bool { return gpudouble.Launches() >= n }, patience, time.Millisecond, "%d launches", n)
}

// patience ends a test that would otherwise wait for ever.
const patience = 20 * time.Second

func TestOverlap(t *testing.T) {
	double := gpudouble.Build(t)
	run := func(name string, body func(t *testing.T, g *dist.Group, m *model)) {
		t.Run(name, func(t *testing.T) {
			onDouble(t, double, 3, 3, func(int) {
				for _, name := range []string{"GATE", "OPEN", "STALL"} { // adding one later would race with the double's reading
					t.Setenv("LOCKSTEP_TEST_DOUBLE_"+name, "0")
				}
				world := join(t, askNCCL)
				g, err := world.NewGroup(ctx, world.Ranks(), dist.WithTimeout(patience))
				require.NoError(t, err)
				body(t, g, newModel(t))
				require.NoError(t, world.Barrier(ctx))
			})
		})
	}
	run("a call waits for no later kernel", func(t *testing.T, g *dist.Group, m *model) {
		m.compute(0, 0, 1)
		first := m.start(ctx, g, 0)
		m.compute(1, 0, 2)
		second := m.start(ctx, g, 1)
		m.compute(2, 0, 3)
		for i, w := range []*dist.Work{first, second} {
			m.set("OPEN", i+1)
			require.NoError(t, w.Wait(ctx))
		}
		require.Equal(t, []int{3, 3, 0}, m.read(3))
	})
	run("nor does a bucket", func(t *testing.T, g *dist.Group, m *model) {
		b, err := dist.NewBuckets(g, []dist.Buffer{m.gradient(0, 0), m.gradient(1, 1)}, dist.Sum, 0)
		require.NoError(t, err)
		for i := range 2 {
			m.compute(i, i, 0)
			require.NoError(t, b.Ready(ctx, i))
			m.compute(2+i, i, 1)
		}
		require.NoError(t, b.Wait(ctx))
		require.Equal(t, []int{3, 3, 0, 0}, m.read(4))
	})
	run("calls are launched while the first kernel runs", func(t *testing.T, g *dist.Group, m *model) {
		m.set("STALL", 1)
		var works []*dist.Work
		for i := range layers {
			m.compute(i, 0, 0)
			works = append(works, m.start(ctx, g, i))
		}
		m.awaitLaunches(layers)
		m.set("STALL", 0)
		for i, w := range works {
			require.NoError(t, w.Wait(ctx))
			require.Equal(t, 3, m.read(layers)[i])
		}
	})
	run("started calls meet blocking and staged ones", func(t *testing.T, g *dist.Group, m *model) {
		var works []*dist.Work
		for i := range layers {
			m.compute(i, 0, 0)
			op := []dist.Op{dist.Sum, dist.Sum, dist.Xor}[i%3]
			if i/2 == g.Rank() {
				require.NoError(t, g.AllReduce(ctx, m.gradient(i, 0), op))
				continue
			}
			w, err := g.StartAllReduce(ctx, m.gradient(i, 0), op)
			require.NoError(t, err)
			works = append(works, w)
		}
		for _, w := range works {
			require.NoError(t, w.Wait(ctx))
		}
		require.Equal(t, []int{3, 3, 1, 3, 3, 1, 3, 3}, m.read(layers))
	})
	run("a stream waits, and the host does not", func(t *testing.T, g *dist.Group, m *model) {
		m.compute(0, 0, 1)
		b, err := dist.NewBuckets(g, []dist.Buffer{m.gradient(0, 0)}, dist.Sum, 0)
		require.NoError(t, err)
		require.NoError(t, b.WaitOnStream(ctx, m.streams[1].Handle()))
		require.NoError(t, ncclbind.Copy(m.memory.Sub(1, 2), m.memory.Sub(0, 1), m.streams[1]))
		for range 3 {
			done, err := m.streams[1].Done()
			require.NoError(t, err)
			require.False(t, done)
		}
		m.set("OPEN", 1)
		require.NoError(t, errors.Join(m.streams[1].Synchronize(), b.Wait(ctx)))
		require.Equal(t, []int{3, 3}, m.read(2))
	})
	run("a stream goes on after a failure", func(t *testing.T, g *dist.Group, m *model) {
		m.set("STALL", 1)
		own, cancel := context.WithCancel(ctx)
		defer cancel()
		w := m.start(own, g, 0)
		require.ErrorContains(t, w.WaitOnStream(ctx, 2), "per-thread default stream")
		require.NoError(t, w.WaitOnStream(ctx, m.streams[1].Handle()))
		require.NoError(t, dist.World().Barrier(ctx))
		cancel()
		require.ErrorIs(t, w.Wait(ctx), context.Canceled)
		require.NoError(t, m.streams[1].Synchronize())
		require.ErrorIs(t, w.WaitOnStream(ctx, m.streams[1].Handle()), context.Canceled)
	})
	run("a context governs a call that others have followed", func(t *testing.T, g *dist.Group, m *model) {
		m.set("STALL", g.Rank()%2) // its abort ends the others' kernels with wrong data
		own, cancel := context.WithCancel(ctx)
		defer cancel()
		works := []*dist.Work{m.start(own, g, 0), m.start(ctx, g, 1), m.start(ctx, g, 2)}
		if g.Rank() == 1 {
			m.awaitLaunches(3)
			cancel()
		}
		for _, w := range works {
			require.ErrorIs(t, w.Wait(ctx), context.Canceled)
		}
	})
}

// BenchmarkStep times a step of 8 buckets on 2 ranks, with kernels that take set times. Its limit
// is 1.15 × the larger of compute and communication, plus one bucket's all-reduce.
func BenchmarkStep(b *testing.B) {
	double := gpudouble.Build(b)
	for _, ms := range [][2]int{{10, 10}, {10, 5}, {5, 10}} {
		compute, reduce := ms[0], ms[1]
		b.Run(fmt.Sprintf("compute=%dms,reduce=%dms", compute, reduce), func(b *testing.B) {
			if testjob.IsRank() {
				fmt.Printf("median step: %f\n", timeSteps(b, compute, reduce))
				return
			}
			job := testjob.Self(b, 2, append(double.Env(b, 2), "LOCKSTEP_TEST_DOUBLE_PROMPT=1")...)
			job.Command = []string{os.Args[0], "-test.run=^$", "-test.benchtime=1x", "-test.bench=" + b.Name()}
			_, figure, _ := strings.Cut(testjob.Direct.MustRun(b, job), "median step: ")
			var step float64
			_, err := fmt.Sscan(figure, &step)
			require.NoError(b, err)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(step, "ms/step")
			b.ReportMetric(1.15*layers*float64(max(compute, reduce))+float64(reduce), "ms/limit")
		})
	}
}

// timeSteps returns the milliseconds of the median step.
func timeSteps(b *testing.B, compute, reduce int) float64 {
	world := join(b, askNCCL)
	m := newModel(b)
	m.set("COPY_MS", compute)
	m.set("LAUNCH_MS", reduce)
	var gradients []dist.Buffer
	for i := range layers {
		gradients = append(gradients, m.gradient(i, 0))
	}
	buckets, err := dist.NewBuckets(world, gradients, dist.Sum, 1)
	require.NoError(b, err)
	steps := make([]time.Duration, 11)
	for k := range steps {
		require.NoError(b, world.Barrier(ctx))
		start := time.Now()
		for i := range layers {
			m.compute(i, 0, 0)
			require.NoError(b, buckets.Ready(ctx, i))
		}
		require.NoError(b, buckets.Wait(ctx))
		steps[k] = time.Since(start)
	}
	slices.Sort(steps)
	return 1e3 * steps[len(steps)/2].Seconds()
}
