package main

import "slices"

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
)

var titles = map[string]string{
	"allreduce": "All-reduce", "broadcast": "Broadcast", "allgather": "All-gather",
	"reducescatter": "Reduce-scatter", "alltoall": "All-to-all", "barrier": "Barrier", "latency": "Ping-pong",
}

// series returns all that a layout compares. One without rows is not reported.
func (c *comparison) series(l *layout) (all []series) {
	for _, name := range collectives {
		if l.wants(name) && (name != "latency" || l.ranks > 1) {
			all = append(all, c.collectiveSeries(l, name)...)
		}
	}
	return append(all, c.extraSeries(l)...)
}

func (c *comparison) collectiveSeries(l *layout, name string) []series {
	ours, workloads := c.peer("ours"), l.workloads(name, "", 0)
	all := []series{{titles[name], against(ours, workloads, c.libraries()...)}}
	// The Python peers are slow, so they time other calls only on request.
	if name == "allreduce" || c.chosen {
		all = append(all, series{titles[name] + " against mpi4py", against(ours, workloads, c.peer("mpi4py"))})
		title := titles[name]
		if c.hosts && c.api == "dist" {
			ours, title = c.peer("ours-gloo"), title+" on `gloo`"
		}
		all = append(all, series{title + " against PyTorch's Gloo", against(ours, workloads, c.peer("gloo"))})
	}
	if memcpy := c.peer("limit"); name == "allreduce" && memcpy != nil {
		rows := paired(c.peer("ours"), l.workloads(name, "", largeFrom), memcpy, l.workloads("copy", "", largeFrom))
		all = append(all, series{"All-reduce against a copy", rows})
	}
	return all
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
			if p != nil && p.library != nil && at.collective == "allreduce" {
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
