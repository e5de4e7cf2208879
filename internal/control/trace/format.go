package trace

import (
	"fmt"
	"path/filepath"
)

// version is that of the parts and of the timeline.
const version = 1

// The contents of a trace's directory.
const (
	partsDir     = "ranks"
	timelineFile = "trace.json"
	summaryFile  = "summary.txt"
)

func partPath(dir string, rank int) string {
	return filepath.Join(dir, partsDir, fmt.Sprintf("%d.jsonl", rank))
}

// A part is lines of JSON: a head, and then records. A killed rank's may end in the
// middle of a line.
type head struct {
	Version int `json:"lockstep_trace"`
	Origin
	Start int64 `json:"start"` // nanoseconds since 1970

	guessed bool // the line is damaged
}

// An Origin says whose part it is.
type Origin struct {
	Job  uint64 `json:"job,string"` // the same on all ranks, and in no other job
	Rank int    `json:"rank"`
	Size int    `json:"size"`
	Host string `json:"host"`
}

// The kinds of record.
const (
	groupRecord = "group" // Group, Name, Size, and on its first two members Ranks
	beginRecord = "begin" // Group, Time, Name, Site, and for a collective Seq
	endRecord   = "end"   // Group, Time, Failed
	waitRecord  = "wait"  // Time, at which the calls that have begun had not ended
	fullRecord  = "full"  // later calls were left out
	doneRecord  = "done"  // the rank has finalized
)

var recordKinds = []string{groupRecord, beginRecord, endRecord, waitRecord, fullRecord, doneRecord}

type record struct {
	Kind   string `json:"kind"`
	Group  uint64 `json:"group,omitempty,string"`
	Time   int64  `json:"time,omitempty"` // nanoseconds since the head's Start
	Name   string `json:"name,omitempty"`
	Seq    uint64 `json:"seq,omitempty"`
	Site   string `json:"site,omitempty"`
	Failed bool   `json:"failed,omitempty"`
	Size   int    `json:"size,omitempty"`
	Ranks  []int  `json:"ranks,omitempty"`
}
