package pace

import (
	"os"
	"runtime"
	"sync/atomic"
	"time"
	_ "unsafe" // for go:linkname
)

const (
	period = 4 * time.Millisecond
	// Reading the clock would show in a small call. So count work instead, in bytes,
	// and read it about every 100 µs.
	perCall   = 1 << 10
	perLookup = 256 << 10
	// fairEvery is how often a yield also serves the scheduler's global queue, where
	// preempted goroutines wait. goyield alone would leave them there for 61 periods.
	fairEvery = 8
)

// UnknownSize is the size to give for a call that may have any.
const UnknownSize = perLookup / 4

var (
	// work is not atomic, which would also show. An update that is lost between
	// goroutines only delays the next look at the clock.
	work    int
	epoch   = time.Now()
	yielded atomic.Int64 // a time.Duration since epoch
	yields  atomic.Uint32
)

// Call notes a cgo call that handles about size bytes. Now and then it lets other
// goroutines run, after which the caller may be on another thread.
//
//go:norace
func Call(size int) {
	work += size + perCall
	if work >= perLookup {
		work = 0
		lookUp()
	}
}

// SpareProc gives a process on one CPU a second P, unless its user has chosen. With
// none idle, the monitor thread takes the P from any cgo call that it sees twice,
// and so stays at its shortest period for as long as calls take 100 µs or more.
func SpareProc() {
	if runtime.NumCPU() == 1 && runtime.GOMAXPROCS(0) == 1 && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(2)
	}
}

func lookUp() {
	if now := time.Since(epoch); now-time.Duration(yielded.Load()) >= period {
		yielded.Store(int64(now))
		yield()
	}
}

func yield() {
	if yields.Add(1)%fairEvery == 0 {
		runtime.Gosched()
	} else {
		goyield()
	}
}

// goyield is runtime.Gosched without the waking of a second thread, which on the same
// core costs a rank tens of microseconds. The runtime promises to keep this name.
//
//go:linkname goyield runtime.goyield
func goyield()
