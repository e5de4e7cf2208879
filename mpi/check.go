package mpi

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/proc/poll"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// With LOCKSTEP_MPI_CHECK, no call takes the direct path, and each has a checkedCall in which its
// steps note what it does. Without, that pointer is nil, and testing it is all the cost. The checks are in
// checkcollective.go, checkmessage.go, checkbuffer.go and checkstuck.go.

// checking is written before the first call is let in.
var checking bool

// A checkedCall is what the checks know of a call. It holds no buffer of a blocking call,
// which would force that onto the heap.
type checkedCall struct {
	name    string
	comm    *Comm
	element reflect.Type
	site    string // the caller's file and line, for a call that outlives its frame
	wait    waitEntry

	// What all ranks of a collective must have alike.
	collective, agreed bool
	sized              bool // bytes, list or the transfers are set
	shapeOnly          bool // they describe a topology, and no data
	bytes              int
	list               []int
	sends, receives    []transfer
	root               optional
	op                 Op
	operand            elem.Type
	agreement          *agreement

	dest, source, sendTag, recvTag optional
	note                           *note // that of its send
	buffers                        buffers
}

// spareCalls holds the checkedCalls of blocking collectives that have ended. Collecting them as
// garbage would take longer than a small collective does.
var spareCalls = sync.Pool{New: func() any { return new(checkedCall) }}

func newCheckedCall(name string, comm *Comm, element reflect.Type) *checkedCall {
	c := spareCalls.Get().(*checkedCall)
	c.name, c.comm, c.element = name, comm, element
	return c
}

// endChecked is the end of a blocking call while checking.
func (k *call) endChecked() {
	k.agree() // if the call had nothing for the library
	if c := k.checked; c.collective && k.request == nil {
		*c, k.checked = checkedCall{}, nil
		spareCalls.Put(c)
	}
}

type optional struct {
	value int
	set   bool
}

func (c *checkedCall) String() string {
	var args []string
	switch {
	case c.shapeOnly && c.list != nil:
		args = append(args, fmt.Sprint(c.list))
	case c.shapeOnly:
		args = append(args, "sends "+c.describe(c.sends, "to"), "receives "+c.describe(c.receives, "from"))
	case c.sends != nil || c.receives != nil:
		args = append(args, c.element.String(), "sends "+c.describe(c.sends, "to"), "receives "+c.describe(c.receives, "from"))
	case c.list != nil:
		args = append(args, fmt.Sprintf("%v %v", c.element, c.list))
	case c.sized:
		args = append(args, fmt.Sprintf("%v×%d", c.element, c.bytes/int(c.element.Size())))
	case c.source.set && !c.collective:
		args = append(args, c.element.String())
	}
	if c.op != 0 {
		args = append(args, c.op.String())
	}
	args = c.root.appendTo(args, "root")
	if !c.collective {
		args = c.sendTag.appendTo(c.dest.appendTo(args, "to"), "tag")
		args = c.recvTag.appendTo(c.source.appendTo(args, "from"), "tag")
	}
	if name := c.comm.checked.name.Load(); name != nil {
		args = append(args, "on "+*name)
	}
	const longest = 160 // so that the site fits in a summary
	text := c.name + "(" + strings.Join(args, ", ") + ")"
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "...)"
	}
	if c.site != "" {
		text += " at " + c.site
	}
	return text
}

func (o optional) appendTo(args []string, label string) []string {
	if !o.set {
		return args
	}
	names := map[int]string{AnySource: "AnySource", AnyTag: "AnyTag", ProcNull: "ProcNull", Root: "Root"}
	return append(args, label+" "+cmp.Or(names[o.value], strconv.Itoa(o.value)))
}

// A summary is the text of a checkedCall on its way to another rank.
type summary [240]byte

func (c *checkedCall) summary() (s summary) {
	copy(s[:], c.String())
	return s
}

// byRanks has a line for each different text, with the ranks that have it.
func byRanks(texts []string) string {
	ranks := map[string][]int{}
	for rank, text := range texts {
		ranks[text] = append(ranks[text], rank)
	}
	var lines strings.Builder
	for rank, text := range texts {
		if ranks[text][0] == rank {
			fmt.Fprintf(&lines, "\n\t%s: %s", nameRanks(ranks[text]), text)
		}
	}
	return lines.String()
}

// nameRanks gives "rank 3" or "ranks 0-2, 5".
func nameRanks(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for len(ranks) > 0 {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	return "ranks " + strings.Join(runs, ", ")
}

// mix folds x into the hash h.
func mix(h uint64, x int) uint64 {
	h = (h ^ uint64(x)) * 0x9e3779b97f4a7c15
	return h ^ h>>29
}

// kinds maps a struct or array type to its kindOf.
var kinds sync.Map

// kindOf is equal for types that match in MPI: those made of the same scalars in the same order.
func kindOf(t reflect.Type) uint64 {
	if t.Kind() <= reflect.Complex128 {
		return uint64(scalars[t.Kind()].datatype.values[standard])
	}
	if t.Kind() == reflect.Array {
		return kindOf(t.Elem())
	}
	if kind, found := kinds.Load(t); found {
		return kind.(uint64)
	}
	var parts []uint64
	for field := range t.Fields() {
		if field.Type.Size() > 0 {
			parts = append(parts, kindOf(field.Type))
		}
	}
	var kind uint64
	for i, part := range slices.Compact(parts) {
		if i == 0 {
			kind = part
		} else {
			kind = mix(kind, int(part<<1))
		}
	}
	kinds.Store(t, kind)
	return kind
}

// checkTimeout returns how long a call may wait.
func checkTimeout() (time.Duration, error) {
	text := env.Timeout.Get()
	if text == "" {
		return 10 * time.Minute, nil
	}
	timeout, err := env.ParseDuration(text)
	if err == nil && timeout <= 0 {
		err = errors.New("it must be positive, such as 10m")
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", env.Timeout.Entry(text), err)
	}
	return timeout, nil
}

// startChecking is collective, and comes before the first call is let in.
func startChecking() error {
	var granted int32
	err := errors.Join(mpiCommDup.ungated(commWorld.arg(), ref(&side.comm)), mpiQueryThread.ungated(ref(&granted)))
	if err != nil {
		return err
	}
	side.notesSent = make([]int, session.world.size)
	session.self.checked.id, session.self.checked.worldRanks = selfID, []int{session.world.rank}
	if !session.attached { // or C code may be at the other end of a message
		session.world.checked.id = worldID
		for rank := range session.world.size {
			session.world.checked.worldRanks = append(session.world.checked.worldRanks, rank)
		}
	}
	startWatchdog(session.checkTimeout, int(granted) >= threadMultiple.value)
	return nil
}

// checkEnd is the collective part of the checks in Finalize, and returns what is left undone.
// After an error MPI must go on running, as some rank has not come to Finalize.
func checkEnd() (left, err error) {
	if !poll.For(closingTime, quiet) {
		return nil, errStillInside
	}
	k := begin[byte](session.world, "Finalize")
	defer k.reserve().release()
	lines := k.leftoverMessages()
	if k.failed() {
		slog.Error("mpi: Finalize: " + k.err.Error()) // as a deferred call's error is dropped
		return nil, k.err
	}
	stopWatchdog()
	requests.mu.Lock()
	for c := range requests.unwaited {
		lines = append(lines, fmt.Sprintf("rank %d never waited for %v", session.world.rank, c))
	}
	requests.mu.Unlock()
	if len(lines) > 0 {
		left = errors.New("requests or messages are left:" + tally(lines))
		slog.Error("mpi: Finalize: " + left.Error())
	}
	return left, side.close()
}

// tally has each different line once.
func tally(lines []string) string {
	const most = 20
	counts := map[string]int{}
	for _, line := range lines {
		counts[line]++
	}
	var text strings.Builder
	for i, line := range slices.Sorted(maps.Keys(counts)) {
		if i == most {
			fmt.Fprintf(&text, "\n\tand %d others", len(counts)-most)
			break
		}
		text.WriteString("\n\t" + line)
		if counts[line] > 1 {
			fmt.Fprintf(&text, " (%d times)", counts[line])
		}
	}
	return text.String()
}
