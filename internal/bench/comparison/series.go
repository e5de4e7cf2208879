package main

import (
	"slices"
	"time"
)

// A series is a line of the report's summary. The series decide both what is timed and
// what is reported.
type series struct {
	title string
	rows  []row // one for each size
}

// A row sets one of our times against the fastest of its baselines.
type row struct {
	ours      entry
	baselines []entry
}

// The variants of an all-reduce. The others are the names of element types.
const (
	separate = "separate" // C's, with a source apart from its result
	inPieces = "pieces"
)

const (
	largeFrom, typesFrom = 1 << 20, 64 << 10
	pieces, pieceSize    = 1000, 1 << 10
	growthFrom, growthTo = 64 << 20, 640 << 20
	lateness             = 30 * time.Millisecond
)

var titles = map[string]string{
	"allreduce": "All-reduce", "broadcast": "Broadcast", "allgather": "All-gather",
	"reducescatter": "Reduce-scatter", "alltoall": "All-to-all", "barrier": "Barrier", "latency": "Ping-pong",
	"scan": "Scan", "tagged": "Tagged ping-pong",
}

// series returns all that a layout compares. One without rows is not reported.
func (c *comparison) series(l *layout) (all []series) {
	for _, name := range collectives {
		if !l.wants(name) || (name == "latency" || name == "tagged") && l.ranks == 1 {
			continue
		}
		for _, backend := range c.ourBackends() {
			all = append(all, c.backendSeries(l, name, backend)...)
		}
		if c.asksPython(name) {
			all = append(all, c.glooSeries(l, name))
		}
	}
	if l.wants("late") {
		all = append(all, c.lateSeries(l)...)
	}
	return append(all, c.extraSeries(l)...)
}

// asksPython reports whether the Python peers time a call. They are slow, so they time other
// calls than all-reduce only on request, and they lack two.
func (c *comparison) asksPython(name string) bool {
	return name == "allreduce" || c.chosen && name != "scan" && name != "tagged"
}

// backendSeries returns those of one collective on one of our backends.
func (c *comparison) backendSeries(l *layout, name, backend string) []series {
	ours, title := c.peer(peerName("ours", backend)), titles[name]+onBackend(backend)
	workloads := l.workloads(name, "", 0)
	if c.sweep {
		return []series{{title + " against the size below", paired(ours, workloads[1:], ours, workloads)}}
	}
	if name == "broadcast" && c.hosts && c.sizes == nil {
		// Below that, C's root does not wait for the others, and ours compares all headers.
		title += ", from 64 KiB"
		workloads = l.workloads(name, "", 64<<10)
	}
	all := []series{{title, against(ours, workloads, c.libraries()...)}}
	if l.twoLevel() {
		all = append(all, series{title + " against `coll/han`", against(ours, workloads, c.peer("han"))})
	}
	if name == "allreduce" || name == "broadcast" {
		all = append(all, series{title + " against the wire", against(ours, workloads, c.peer("wire"))})
	}
	if c.asksPython(name) {
		all = append(all, series{title + " against mpi4py", against(ours, workloads, c.peer("mpi4py"))})
	}
	if memcpy := c.peer("limit"); name == "allreduce" && memcpy != nil {
		rows := paired(ours, l.workloads(name, "", largeFrom), memcpy, l.workloads("copy", "", largeFrom))
		all = append(all, series{title + " against a copy", rows})
	}
	return all
}

// glooSeries sets ours against PyTorch's Gloo. Between hosts, dist then runs on Gloo too.
func (c *comparison) glooSeries(l *layout, name string) series {
	backend := ""
	if c.backends != nil {
		backend = "gloo"
	}
	rows := against(c.peer(peerName("ours", backend)), l.workloads(name, "", 0), c.peer("gloo"))
	return series{titles[name] + onBackend(backend) + " against PyTorch's Gloo", rows}
}

// lateSeries sets the smallest all-reduce after a late rank against jobs in which none is
// late. C is among them, since a backend that recovers badly may be slow in both of its own.
func (c *comparison) lateSeries(l *layout) (all []series) {
	smallest := l.workloads("allreduce", "", 0)[:1]
	for _, backend := range c.ourBackends() {
		late, title := c.peer(peerName("late", backend)), "All-reduce"+onBackend(backend)+" after a late rank"
		all = append(all,
			series{title, against(late, smallest, c.libraries()...)},
			series{title + " against none late", against(late, smallest, c.peer(peerName("ours", backend)))})
	}
	return all
}

// sweepSizes returns sizes from first to last, five to each doubling. They come close to
// each power of two from both sides, since that is where algorithms change.
func sweepSizes(first, last int) []int {
	sizes := []int{first, last}
	for power := 8; power/2 <= last; power *= 2 {
		near := max(power/128, 4) // at least one float32
		sizes = append(sizes, power-near, power, power+near, power+power/4, power+power/2)
	}
	sizes = slices.DeleteFunc(sizes, func(size int) bool { return size < first || size > last })
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// extraSeries returns those of the other ways to make an all-reduce.
func (c *comparison) extraSeries(l *layout) (all []series) {
	if l.wants("shared") {
		all = append(all, series{"All-reduce on shared buffers", against(c.peer("shared"), l.workloads("allreduce", "", largeFrom), c.libraries()...)})
	}
	if l.wants("types") {
		p, floats := c.peer("types"), l.workloads("allreduce", "", typesFrom)
		all = append(all,
			series{"All-reduce of bfloat16 against float32", paired(p, l.workloads("allreduce", "bfloat16", typesFrom), p, floats)},
			series{"All-reduce of float16 against float32", paired(p, l.workloads("allreduce", "half", typesFrom), p, floats)})
	}
	if l.wants("pieces") {
		p, whole := c.peer("pieces"), workload{"allreduce", "", pieces * pieceSize}
		all = append(all, series{"All-reduce of 1,000 buffers against one", paired(p, []workload{whole.as(inPieces)}, p, []workload{whole})})
	}
	if l.wants("nocgo") {
		all = append(all, series{"All-reduce without cgo against with it", against(c.peer("nocgo"), l.workloads("allreduce", "", 0), c.peer("ours"))})
	}
	if l.wants("growth") && l.ranks == 2 {
		p := c.peer("growth")
		all = append(all, series{"All-reduce against ten times the size", paired(p, []workload{{"allreduce", "", growthFrom}}, p, []workload{{"allreduce", "", growthTo}})})
	}
	return all
}

// against returns rows whose baselines are the same calls, made by the peers that are not nil.
func against(ours *peer, workloads []workload, peers ...*peer) (rows []row) {
	for _, at := range workloads {
		r := row{ours: entry{ours, at}}
		for _, p := range peers {
			if p != nil {
				r.baselines = append(r.baselines, entry{p, at})
			}
			if p != nil && p.library != nil && (at.collective == "allreduce" || at.collective == "scan") {
				r.baselines = append(r.baselines, entry{p, at.as(separate)})
			}
		}
		rows = append(rows, r)
	}
	return slices.DeleteFunc(rows, func(r row) bool { return r.baselines == nil })
}

// paired returns rows that set each of our workloads against the baseline at its index.
func paired(ours *peer, workloads []workload, p *peer, baselines []workload) (rows []row) {
	for i, at := range workloads {
		rows = append(rows, row{entry{ours, at}, []entry{{p, baselines[i]}}})
	}
	return rows
}
