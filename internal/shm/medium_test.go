package shm

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/collective"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/segment"
)

func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(32) // a thread for each rank, as processes would have
	// The same programs in every run, unless -rapid.seed asks for others.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// tiny puts every boundary within a few thousand bytes.
var tiny = Tuning{Tray: 256, Slot: 1024, Direct: 320, Ring: 1024, LargeFrom: 4096, Chunk: 512, ChainDepth: 3}

// A player is a goroutine's rank.
type player struct {
	*collective.Engine
	rank    int
	monitor *control.Monitor
	medium  *Medium
}

type group struct {
	players []*player
	segment *segment.Segment
}

func newGroup(t require.TestingT, ranks int, tuning Tuning) *group {
	boardSize := segment.PageAlign(control.NodeBoardSize(ranks))
	s, _, err := segment.Create(boardSize + Size(ranks, tuning))
	require.NoError(t, err)
	g, members := &group{segment: s}, make([]int, ranks)
	for rank := range members {
		members[rank] = rank
	}
	for rank := range members {
		board := control.NewNodeBoard(s.Bytes(), rank, ranks, members, func(int) bool { return true })
		monitor := control.NewMonitor(control.Config{Member: rank, Ranks: members, Timeout: time.Minute}, board)
		medium := New(s.Bytes()[boardSize:], tuning, monitor)
		g.players = append(g.players, &player{collective.New(rank, ranks, medium), rank, monitor, medium})
	}
	return g
}

func (g *group) close(t require.TestingT) {
	for _, p := range g.players {
		require.NoError(t, p.Close())
	}
	require.NoError(t, g.segment.Close())
}

// A step is one call, as each rank makes and checks it.
type step struct {
	call control.Call
	run  func(p *player) error
}

// play has each rank run all steps, at its own pace.
func (g *group) play(steps ...step) error {
	errs := make([]error, len(g.players))
	var wg sync.WaitGroup
	for rank, p := range g.players {
		wg.Go(func() {
			for _, s := range steps {
				if errs[rank] = p.monitor.Begin(context.Background(), &control.Header{Call: s.call}, nil); errs[rank] != nil {
					return
				}
				err := s.run(p)
				p.Rest()
				if err != nil {
					errs[rank] = p.monitor.Fail(err) // releases the others
					return
				}
				p.monitor.End()
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func numbers(seed uint64, rank, n int) []float32 {
	rng, s := rand.New(rand.NewPCG(seed, uint64(rank))), make([]float32, n)
	for i := range s {
		s[i] = rng.Float32() - 0.5
	}
	return s
}

func bytesOf(s []float32) []byte { return elem.Bytes(elem.Slice(s)) }

func expect(err error, want, got []float32) error {
	if err == nil && !slices.Equal(want, got) {
		return fmt.Errorf("wrong result of %d elements", len(want))
	}
	return err
}

func average(seed uint64, ranks, n int) step {
	want := numbers(seed, 0, n)
	for rank := 1; rank < ranks; rank++ {
		for i, x := range numbers(seed, rank, n) {
			want[i] += x
		}
	}
	for i := range want {
		want[i] /= float32(ranks)
	}
	return step{control.AllReduce, func(p *player) error {
		buf := numbers(seed, p.rank, n)
		return expect(p.Reduce(bytesOf(buf), elem.Float32, elem.Avg, collective.Everyone), want, buf)
	}}
}

func broadcast(seed uint64, ranks, n int) step {
	root := int(seed % uint64(ranks))
	return step{control.Broadcast, func(p *player) error {
		buf := numbers(seed, p.rank, n)
		return expect(p.Broadcast(bytesOf(buf), root), numbers(seed, root, n), buf)
	}}
}

// shift sends to the next two ranks, which in a group of two or three coincide with
// the previous ones.
func shift(seed uint64, ranks, n int) step {
	return step{control.Exchange, func(p *player) error {
		var transfers []collective.Transfer
		var want []float32
		got := make([]float32, 2*n)
		for k := range 2 {
			distance := 1 + k%(ranks-1)
			from := (p.rank + ranks - distance) % ranks
			want = append(want, numbers(seed+uint64(k), from, n)...)
			transfers = append(transfers,
				collective.Transfer{Peer: (p.rank + distance) % ranks, Send: true, Data: bytesOf(numbers(seed+uint64(k), p.rank, n))},
				collective.Transfer{Peer: from, Data: bytesOf(got[k*n:][:n])})
		}
		return expect(p.Exchange(transfers), want, got)
	}}
}

// Calls share memory and nothing separates them, so a rank that runs ahead into any
// call must not disturb one that is still in any other.
func TestRandomPrograms(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ranks := rapid.SampledFrom([]int{2, 3, 4, 7, 16}).Draw(t, "ranks")
		steps := make([]step, 20)
		for i := range steps {
			kind := rapid.SampledFrom([]func(uint64, int, int) step{average, broadcast, shift}).Draw(t, "kind")
			steps[i] = kind(rapid.Uint64().Draw(t, "seed"), ranks, rapid.IntRange(0, 2500).Draw(t, "count"))
		}
		g := newGroup(t, ranks, tiny)
		defer g.close(t)
		require.NoError(t, g.play(steps...))
	})
}

func TestEveryCountOfAllReduce(t *testing.T) {
	for _, ranks := range []int{2, 3} {
		var steps []step
		for n := range 1800 {
			steps = append(steps, average(uint64(n), ranks, n))
		}
		g := newGroup(t, ranks, tiny)
		require.NoError(t, g.play(steps...))
		g.close(t)
	}
}

// More groups than the pool holds run at once, so pages are given back all the time.
func TestEvictionSparesPagesInUse(t *testing.T) {
	groups, errs := make([]*group, poolSize), make([]error, poolSize)
	var wg sync.WaitGroup
	for i := range groups {
		n := 2 + i%2
		steps := slices.Repeat([]step{broadcast(1, n, 700), average(2, n, 2000), shift(3, n, 700), average(4, n, 500)}, 100)
		groups[i] = newGroup(t, n, tiny)
		wg.Go(func() { errs[i] = groups[i].play(steps...) })
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
	for _, g := range groups {
		g.close(t)
	}
	require.Empty(t, pool.members)
}

func TestEvictionSparesWhatThePeerOfAPairHasStaged(t *testing.T) {
	g := newGroup(t, 2, tiny)
	defer g.close(t)
	idle, early := g.players[0].medium, g.players[1].medium
	require.NoError(t, g.play(broadcast(0, 2, 200))) // one round, so the slots are swapped
	out := early.Stage(&collective.Route{From: 1, To: collective.Everyone, Block: 800})
	out[0] = 7
	require.True(t, idle.evict())
	require.EqualValues(t, 7, out[0])
	early.Rest()
}

func TestPublishingWakesASleeper(t *testing.T) {
	g := newGroup(t, 2, tiny)
	defer g.close(t)
	b, woken := &g.players[0].medium.bell, make(chan struct{})
	b.ringer = 2
	b.Sleep(time.Hour) // the first only arms it
	go func() {
		b.Sleep(time.Hour)
		close(woken)
	}()
	time.Sleep(20 * time.Millisecond)
	g.players[1].medium.publish()
	select {
	case <-woken:
	case <-time.After(time.Minute):
		t.Fatal("the sleeper was not woken")
	}
}

func TestBulkMemoryIsAtMostTwoMiBARank(t *testing.T) {
	for ranks := 2; ranks <= 512; ranks++ {
		for _, crowded := range []bool{false, true} {
			l := newLayout(ranks, Tune(ranks, crowded))
			require.LessOrEqual(t, l.size-l.slots.offset, ranks*2<<20, "%d ranks", ranks)
		}
	}
}
