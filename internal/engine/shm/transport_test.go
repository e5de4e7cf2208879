package shm

import (
	"context"
	"errors"
	"flag"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/segment"
	"github.com/lockstep/lockstep/internal/proc/linux"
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
var tiny = Tuning{
	YieldFor: 4 * time.Millisecond, Small: 256, Bulk: 1024, OneRound: 320, BroadcastChunk: 384, Ring: 1024,
	LargeFrom: 4096, ScatterChainFrom: 2048, Chunk: 512, ChainDepth: 3, SharedFrom: 512, Tile: 192,
}

// singleCopying is tiny with single-copy transfer in every call that can use it.
var singleCopying = func() Tuning {
	t := tiny
	t.SingleCopyFrom, t.SingleCopyReaders, t.AlwaysSingleCopy = 320, 16, true
	return t
}()

func drawTuning(t *rapid.T) Tuning {
	tuning := singleCopying
	tuning.Spins = rapid.SampledFrom([]int{0, 20}).Draw(t, "spins")
	tuning.SharedCPUSpins = rapid.SampledFrom([]int{0, 20}).Draw(t, "linger")
	tuning.FirstTouch = rapid.Bool().Draw(t, "first touch")
	tuning.Children = rapid.SampledFrom([]int{0, 0, 2, 3}).Draw(t, "fan")
	tuning.Bulk = rapid.SampledFrom([]int{1024, 8192}).Draw(t, "bulk")
	tuning.ChainDepth = rapid.SampledFrom([]int{3, 1, 0}).Draw(t, "depth")
	tuning.SingleCopyFrom = rapid.SampledFrom([]int{0, 320}).Draw(t, "single copy from")
	tuning.AlwaysSingleCopy, tuning.MaxInterval = rapid.Bool().Draw(t, "always single copy"), 1
	tuning.PerReceiver = rapid.SampledFrom([]int{0, 256}).Draw(t, "personal")
	tuning.OneRoundToRoot = rapid.SampledFrom([]int{0, 2048}).Draw(t, "direct to root")
	tuning.ScatterSharedFrom = rapid.SampledFrom([]int{0, 4096}).Draw(t, "scatter shared from")
	tuning.StreamFrom = rapid.SampledFrom([]int{0, 4096}).Draw(t, "stream from")
	return tuning
}

// A member is a rank that a goroutine plays.
type member struct {
	*engine.Engine
	rank      int
	monitor   *control.Monitor
	transport *Transport
	regions   []*Region
	ctx       context.Context
}

type group struct {
	members []*member
	segment *segment.Segment
}

func newGroup(t require.TestingT, ranks int, tuning Tuning) *group {
	return newGroupOn(t, ranks, tuning, nil)
}

// newGroupOn has the transports use mem, or the group's segment if that is nil.
func newGroupOn(t require.TestingT, ranks int, tuning Tuning, mem []byte) *group {
	tableSize := segment.PageAlign(control.NodeTableSize(ranks))
	s, _, err := segment.Create(tableSize + Size(ranks, tuning))
	require.NoError(t, err)
	if mem == nil {
		mem = s.Bytes()[tableSize:]
	}
	g, members := &group{segment: s}, make([]int, ranks)
	for rank := range members {
		members[rank] = rank
	}
	for rank := range members {
		table := control.NewNodeTable(s.Bytes(), rank, ranks, members, func(int) bool { return true })
		monitor := control.NewMonitor(control.Config{Member: rank, Ranks: members, Timeout: time.Minute}, table)
		transport := New(mem, tuning, monitor.AllMembers())
		g.members = append(g.members, &member{Engine: engine.New(rank, ranks, transport), rank: rank, monitor: monitor, transport: transport, ctx: context.Background()})
	}
	return g
}

// share gives the group one more region.
func (g *group) share(t require.TestingT, size int) {
	size = g.members[0].transport.RegionSize(size)
	first, ticket, err := segment.Create(size)
	require.NoError(t, err)
	for _, p := range g.members {
		s, err := segment.Attach(ticket, size)
		require.NoError(t, err)
		r, err := p.transport.NewRegion(s)
		require.NoError(t, err)
		r.Register()
		p.regions = append(p.regions, r)
	}
	require.NoError(t, first.Close())
}

func (g *group) close(t require.TestingT) {
	for _, p := range g.members {
		require.NoError(t, p.Close())
		for _, r := range p.regions {
			r.Close()
		}
	}
	require.NoError(t, g.segment.Close())
}

// An operation is one call, as each rank makes and checks it.
type operation struct {
	call control.Call
	run  func(p *member) error
}

// call makes one call as dist would.
func (p *member) call(h control.Header, run func(p *member) error) error {
	defer p.monitor.End()
	if err := p.monitor.Begin(p.ctx, &h, nil); err != nil {
		return err
	}
	defer p.EndCall()
	err := run(p)
	if errors.Is(err, errWrong) {
		_ = p.monitor.Fail(err) // releases the others
	}
	return err
}

// each runs body on all ranks at once, and returns their errors.
func (g *group) each(body func(p *member) error) []error {
	errs := make([]error, len(g.members))
	var wg sync.WaitGroup
	for rank, p := range g.members {
		wg.Go(func() { errs[rank] = body(p) })
	}
	wg.Wait()
	return errs
}

func (p *member) perform(operations ...operation) error {
	for _, s := range operations {
		if err := p.call(control.Header{Call: s.call}, s.run); err != nil {
			return err
		}
	}
	return nil
}

// perform has each rank run all operations, at its own pace.
func (g *group) perform(operations ...operation) error {
	return errors.Join(g.each(func(p *member) error { return p.perform(operations...) })...)
}

// Calls share memory and nothing separates them, so a rank that runs ahead into any
// call must not disturb one that is still in any other.
func TestRandomPrograms(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := newGroup(t, drawRanks(t), drawTuning(t))
		defer g.close(t)
		g.drawDomains(t)
		if rapid.Bool().Draw(t, "regions") {
			g.share(t, 64<<10)
			g.share(t, 64<<10)
		}
		require.NoError(t, g.perform(g.drawProgram(t)...))
	})
}

func drawRanks(t *rapid.T) int { return rapid.SampledFrom([]int{2, 2, 3, 4, 7, 16}).Draw(t, "ranks") }

// drawProgram is for a group with two regions or none.
func (g *group) drawProgram(t *rapid.T) []operation {
	placements := []placement{ordinary}
	if len(g.members[0].regions) > 0 {
		placements = []placement{shared, shared, ordinary, staggered, mixed, apart}
	}
	operations := make([]operation, 20)
	for i := range operations {
		operations[i] = rapid.SampledFrom(kinds).Draw(t, "kind")(args{
			seed: rapid.Uint64().Draw(t, "seed"), ranks: len(g.members), placement: rapid.SampledFrom(placements).Draw(t, "placement"),
			n: rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(100, 2500), rapid.IntRange(1500, 5000)).Draw(t, "count"),
		})
	}
	return operations
}

func TestLargeGroupWithItsRealTuning(t *testing.T) {
	const ranks = treeAbove + 9
	tuning := Tune(ranks, false, Machine{})
	require.Positive(t, tuning.Children)
	tuning.Spins = 0
	g := newGroup(t, ranks, tuning)
	defer g.close(t)
	g.pin(func(rank int) domain { return domain(1 + rank*rank%23) }) // more domains than a leader has children
	for _, kind := range kinds {
		require.NoError(t, g.perform(kind(args{ranks: ranks, n: ranks}), kind(args{seed: 9, ranks: ranks, n: 5000})))
	}
}

func TestEveryCountOfAReduction(t *testing.T) {
	for _, ranks := range []int{2, 3} {
		var operations []operation
		for n := range 1800 {
			a := args{seed: uint64(n), ranks: ranks, n: n}
			operations = append(operations, average(a))
			if n%5 == 0 {
				operations = append(operations, many(a), reduceScatter(a))
			}
		}
		g := newGroup(t, ranks, tiny)
		require.NoError(t, g.perform(operations...))
		g.close(t)
	}
}

// Whichever rank differs, and whichever way each call takes, all ranks hear of it.
func TestEveryRankSeesAMismatch(t *testing.T) {
	tree := singleCopying
	tree.Children = 2
	for ranks, tuning := range map[int]Tuning{2: singleCopying, 3: singleCopying, 8: tree} {
		for odd := range ranks {
			for _, counts := range [][2]int{{1, 2}, {0, 1}, {1, 20}, {2, 258}, {20, 2000}, {2000, 2001}} {
				g := newGroup(t, ranks, tuning)
				for _, err := range g.each(func(p *member) error {
					n := counts[0]
					if p.rank == odd {
						n = counts[1]
					}
					return p.call(control.Header{Call: control.Broadcast, Count: int64(n)}, broadcast(args{ranks: ranks, n: n}).run)
				}) {
					require.ErrorAs(t, err, new(*control.MismatchError), "%d ranks, counts %v", ranks, counts)
				}
				g.close(t)
			}
		}
	}
}

// Ranks in every part of the tree hear that one never came.
func TestTreeWaitsEndWithTheContext(t *testing.T) {
	tree := tiny
	tree.Children = 2
	g := newGroup(t, 7, tree)
	defer g.close(t)
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	errs := g.each(func(p *member) error {
		p.ctx = ctx
		if p.rank == 6 {
			return nil
		}
		return p.perform(barrier(args{}))
	})
	for _, err := range errs[:6] {
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
}

// One call may have many rounds, all with the same header.
func TestRoundsOfOneCallAreToldApart(t *testing.T) {
	g := newGroup(t, 2, tiny)
	defer g.close(t)
	require.NoError(t, g.perform(operation{control.Split, func(p *member) (err error) {
		for seed := uint64(0); err == nil && seed < 300; seed++ {
			err = average(args{seed: seed, ranks: 2, n: []int{1, 2, 9}[seed%3]}).run(p)
		}
		return err
	}}))
}

// More groups than the pool holds run at once, so pages are given back all the time.
func TestEvictionSparesPagesInUse(t *testing.T) {
	groups, errs := make([]*group, poolSize), make([]error, poolSize)
	var wg sync.WaitGroup
	for i := range groups {
		n := 2 + i%2
		short, long := args{seed: 1, ranks: n, n: 700}, args{seed: 2, ranks: n, n: 2000}
		operations := slices.Repeat([]operation{broadcast(short), average(long), shift(short), average(short), reduceScatter(long)}, 80)
		groups[i] = newGroup(t, n, tiny)
		wg.Go(func() { errs[i] = groups[i].perform(operations...) })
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
	idle, early := g.members[0].transport, g.members[1].transport
	require.NoError(t, g.perform(broadcast(args{ranks: 2, n: 90}))) // one round, so the bulk buffers are swapped
	out := early.Outbox(&engine.Route{From: 1, To: engine.Everyone, Block: 800})
	out[0] = 7
	require.True(t, idle.evict())
	require.EqualValues(t, 7, out[0])
	early.EndCall()
}

func TestPublishingWakesASleeper(t *testing.T) {
	g := newGroup(t, 2, tiny)
	defer g.close(t)
	b, woken := &g.members[0].transport.sleeper, make(chan struct{})
	b.waker = 2
	b.Sleep(time.Hour) // the first only arms it
	go func() {
		b.Sleep(time.Hour)
		close(woken)
	}()
	time.Sleep(20 * time.Millisecond)
	g.members[1].transport.publish()
	select {
	case <-woken:
	case <-time.After(time.Minute):
		t.Fatal("the sleeper was not woken")
	}
}

func TestBulkMemoryIsAtMostTwoMiBARank(t *testing.T) {
	for ranks := 2; ranks <= 512; ranks++ {
		for _, oversubscribed := range []bool{false, true} {
			for _, machine := range []Machine{{}, ThisMachine(), {CoreCache: 1, LastCache: 1}, {CoreCache: 1 << 20, LastCache: 1 << 23}} {
				l := newLayout(ranks, Tune(ranks, oversubscribed, machine))
				require.LessOrEqual(t, l.size-l.bulk.offset, ranks*2<<20, "%d ranks on %+v", ranks, machine)
			}
		}
	}
}

func TestFirstTouchClaimsOwnBulkBuffersOnly(t *testing.T) {
	tuning := tiny
	tuning.Bulk, tuning.FirstTouch = 64<<10, true
	g := newGroup(t, 3, tuning)
	defer g.close(t)
	m := g.members[1].transport
	want := []byte{0, 1, 0}
	if !canPopulate(t) {
		t.Log("MADV_POPULATE_WRITE has no effect here, so the first writer of each page places it")
		want[1] = 0
	}
	m.useBulk()
	defer m.EndCall()
	for rank := range want {
		present := residency(t, m.layout.bulk.part(rank, 3).in(m.mem))
		require.Equal(t, slices.Repeat(want[rank:rank+1], len(present)), present, "rank %d", rank)
	}
}

// canPopulate looks at the effect, because QEMU accepts the advice and ignores it.
func canPopulate(t *testing.T) bool {
	s, _, err := segment.Create(os.Getpagesize())
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	return linux.Madvise(s.Bytes(), linux.PopulateWrite) == nil && residency(t, s.Bytes())[0] == 1
}

// canDiscard does the same for MADV_REMOVE.
func canDiscard(t *testing.T) bool {
	s, _, err := segment.Create(os.Getpagesize())
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	s.Bytes()[0] = 1
	return linux.Madvise(s.Bytes(), linux.Remove) == nil && residency(t, s.Bytes())[0] == 0
}

// residency returns a byte for each page of mem, which is 1 if the page is in memory.
func residency(t *testing.T, mem []byte) []byte {
	present := make([]byte, len(mem)/os.Getpagesize())
	// The kernel writes only within present.
	_, _, errno := syscall.Syscall(syscall.SYS_MINCORE, addressOf(mem), uintptr(len(mem)), uintptr(unsafe.Pointer(&present[0])))
	require.Zero(t, errno)
	return present
}
