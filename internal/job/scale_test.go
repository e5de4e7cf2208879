package job

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/settings"
)

// These tests are rank 0 of a job of 1,000 hosts, whose other ranks are played.

const largeHosts, largePerHost, largeSize = 1000, 128, 1000 * 128

// playedRanks is a control.AllGatherer in which the other ranks give what value says. It
// follows control.AllGatherDistinct, which has its own test with real members.
type playedRanks struct {
	values []func(rank int) []byte // one for each all-gather of equal blocks, in turn
	value  func(rank int) []byte   // of the latest
	bytes  int                     // that one rank has received, with all blocks padded to the longest
}

func (*playedRanks) Rank() int { return 0 }
func (*playedRanks) Size() int { return largeSize }

func (p *playedRanks) AllGather(all, mine []byte) error {
	p.value, p.values = p.values[0], p.values[1:]
	p.bytes += len(all)
	digests := map[string]uint64{}
	for rank := range largeSize {
		block := p.value(rank)
		if len(block) != len(mine) {
			digest, seen := digests[string(block)]
			if !seen {
				digest = uint64(len(digests))
				digests[string(block)] = digest
			}
			block = record.Of(&digest)
		}
		copy(all[rank*len(mine):], block)
	}
	return nil
}

func (p *playedRanks) AllGatherUneven(all []byte, bounds []int, _ []byte, longest int) error {
	p.bytes += largeSize * longest
	sent := map[string]int{}
	for rank := range largeSize {
		value := string(p.value(rank))
		sent[value] += copy(all[bounds[rank]:bounds[rank+1]], value[sent[value]:])
	}
	return nil
}

// gatherLargeJob makes Init's exchanges of topology and addresses, with each rank pinned to a CPU.
func gatherLargeJob(t *testing.T) (topology, mesh.Directory, *playedRanks) {
	nodes, addresses := make([]nodeInfo, largeHosts), make([]mesh.Address, largeHosts)
	for host := range nodes {
		n := &nodes[host]
		n.launcherNode, n.hardware = host, shm.ThisMachine()
		copy(n.host[:], fmt.Sprintf("node%04d.cluster.example", host))
		copy(n.Kernel[:], n.host[:])
		n.Machine, n.Memory, n.Network = n.Kernel, n.Kernel, n.Kernel
		// They are only stored, and never dialed.
		addresses[host].Count, addresses[host].Addrs[0] = 1, netip.AddrFrom4([4]byte{127, 1, byte(host >> 8), byte(host)}).As16()
	}
	cpus, ports := make([]linux.CPUSet, largePerHost), make([]uint16, largePerHost)
	for local := range cpus {
		cpus[local].Set(local)
		ports[local] = uint16(20000 + local)
	}
	played := &playedRanks{values: []func(int) []byte{
		func(rank int) []byte { return record.Of(&nodes[rank/largePerHost]) },
		func(rank int) []byte { return record.Of(&cpus[rank%largePerHost]) },
		func(rank int) []byte { return record.Of(&ports[rank%largePerHost]) },
		func(rank int) []byte { return record.Of(&addresses[rank/largePerHost]) },
	}}
	all, err := gatherRankInfos(played, nodes[0], cpus[0])
	require.NoError(t, err)
	directory, err := mesh.GatherAddresses(played, addresses[0])
	require.NoError(t, err)
	last := addresses[largeHosts-1]
	last.Port = ports[largePerHost-1]
	require.Equal(t, last, directory.Of(largeSize-1))
	return newTopology(&all, 0, settings.Job{}), directory, played
}

func TestInitGathersLittleForEachRank(t *testing.T) {
	found, _, played := gatherLargeJob(t)
	require.Equal(t, Place{LocalRank: 5, LocalSize: largePerHost, NodeRank: 999, NumNodes: largeHosts}, found.place(999*largePerHost+5))
	require.Equal(t, "node0999.cluster.example", found.hosts[largeSize-1])
	require.Equal(t, largePerHost, found.domainSize)
	require.False(t, found.anyOversubscribed)
	t.Logf("topology and addresses take %d bytes a rank", played.bytes/largeSize)
	require.LessOrEqual(t, played.bytes, 32*largeSize)

	const groups, faultChecks = 2, 4
	rest := groups*(len(record.Of(new(offer)))+len(record.Of(new(report)))) + faultChecks*len(record.Of(new(int32)))
	t.Logf("the world and node groups and the checks for faults take %d", rest)
	require.LessOrEqual(t, rest, 112)
}

// An echo is the backend of a job whose other ranks all send what this one does.
type echo struct{ sent []byte }

type operation func()

func (complete operation) Poll() (bool, error) {
	complete()
	return true, nil
}

func (*echo) Name() string           { return settings.MPI }
func (*echo) Place() backend.Place   { return backend.Place{Size: largeSize, Node: -1} }
func (*echo) CloseWaitsForAll() bool { return false }
func (*echo) Close() error           { return nil }

func (*echo) Connect(context.Context, []int, uint32) (backend.Comm, error) { return new(echo), nil }

func (e *echo) Send(data []byte, _ int, _ backend.Channel) (backend.Operation, error) {
	e.sent = data
	return operation(func() {}), nil
}

func (e *echo) Recv(buf []byte, _ int, _ backend.Channel) (backend.Operation, error) {
	return operation(func() {
		data := e.sent
		if len(buf) > engine.HypercubeLimit(largeSize) { // the hypercube's room, for an envelope and blocks
			const envelope = control.HeaderSize + 8
			buf, data = buf[copy(buf, data[:envelope]):], data[envelope:]
		}
		for len(buf) > 0 && len(data) > 0 {
			buf = buf[copy(buf, data):]
		}
	}), nil
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // the first only ages what is in pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestARankKeepsLittleForEachOther(t *testing.T) {
	before := liveHeap()
	j := New(false)
	j.settings = settings.Settings{Backend: settings.MPI, Timeout: time.Minute, Job: settings.Job{Shm: true, InitTimeout: time.Minute}}
	j.bootstrap = new(echo)
	j.makeService(new(echo))

	var directory mesh.Directory
	j.topology, directory, _ = gatherLargeJob(t)
	j.Place = j.topology.place(0)
	var err error
	j.mesh, err = mesh.Listen(0, mesh.NewToken(), netif.Loopback)
	require.NoError(t, err)
	j.ownsMesh = true
	t.Cleanup(func() { require.NoError(t, j.Finalize(false)) })
	require.NoError(t, j.service.Call(t.Context(), &control.Header{Call: control.Init}, nil, func() error {
		for _, step := range []func() error{j.startWatchdog, j.findGPUs} {
			require.NoError(t, step())
		}
		j.startAgent() // the mesh is not given the directory, so that nothing is dialed
		return j.makeGroups()
	}))
	require.Len(t, j.World.Ranks, largeSize)
	require.Len(t, j.Node.Ranks, largePerHost)

	perRank := (liveHeap() - before) / largeSize
	runtime.KeepAlive(directory)
	t.Logf("a rank keeps %d bytes for each other rank", perRank)
	require.Less(t, perRank, 200)
}

func (*echo) Share() backend.Comm { return new(echo) }
