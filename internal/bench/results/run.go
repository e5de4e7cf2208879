package results

import (
	"cmp"
	"fmt"
)

// Version is that of the format. A field may be added without changing it.
const Version = 1

// A Run is what one job measured, and how.
type Run struct {
	Version int     `json:"version"`
	Command string  `json:"command"`
	Started string  `json:"started"` // RFC 3339
	API     string  `json:"api"`
	Backend string  `json:"backend"`
	Library string  `json:"library,omitempty"`
	CPU     string  `json:"cpu,omitempty"` // rank 0's model
	Memory  string  `json:"memory"`        // host, shared or device
	Cold    bool    `json:"cold"`
	Nodes   int     `json:"nodes"`
	Ranks   []Place `json:"ranks"`
	Rows    []Row   `json:"rows"`
}

// A Place is where a rank ran.
type Place struct {
	Host   string `json:"host"`
	CPUs   string `json:"cpus"` // those that it may use, as in "0-3,8"
	Device string `json:"device"`
}

// A Series is what the rows of one curve have in common.
type Series struct {
	Benchmark string `json:"benchmark"`
	Type      string `json:"type"`
	Op        string `json:"op"`
	Root      string `json:"root"` // a rank, "all" if it rotates, or "-1" if there is none
	Pieces    int    `json:"pieces"`
}

// A Row is one size of a series. Times are in microseconds a call, and bandwidths
// in GB/s.
type Row struct {
	Series
	Size   int     `json:"size"`
	Count  int     `json:"count"`
	Calls  int     `json:"calls"`
	Lap    int     `json:"calls_per_lap"`
	Time   float64 `json:"time_us"`
	Median float64 `json:"median_us"`
	P99    float64 `json:"p99_us"`
	AlgBW  float64 `json:"algbw_gbps"`
	BusBW  float64 `json:"busbw_gbps"`
	Wrong  int     `json:"wrong"`
	// Extra is the most memory that a rank has held so far, less its buffers.
	Extra int `json:"extra_bytes"`
}

// None is the type or operation of a benchmark that has none.
const None = "none"

// String names the series, as in "reduce float sum root 0".
func (s Series) String() string {
	name := s.Benchmark
	for _, word := range []string{s.Type, s.Op} {
		if word != None {
			name += " " + word
		}
	}
	if s.Root != "-1" {
		name += " root " + s.Root
	}
	if s.Pieces > 1 {
		name += fmt.Sprintf(" in %d pieces", s.Pieces)
	}
	return name
}

// String says what carried the run.
func (r *Run) String() string {
	name := fmt.Sprintf("api %s, backend %s, ranks %d, nodes %d", r.API, r.Backend, len(r.Ranks), r.Nodes)
	if memory := cmp.Or(r.Memory, "host"); memory != "host" {
		name += ", " + memory + " buffers"
	}
	if r.Cold {
		name += ", cold"
	}
	return name
}
