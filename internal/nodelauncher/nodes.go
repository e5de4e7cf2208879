package nodelauncher

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/proc/linux"
)

// Each node's launcher has a connection to node 0's, which repeats every report to
// all, in one order. So all nodes see the same reports, and reach the same outcome
// without a further word. A connection that closes is a launcher that is gone.

type reportKind int

const (
	stopping reportKind = iota // the node is stopping its ranks, so all should
	done                       // its ranks have ended
	gone                       // its launcher has
)

type report struct {
	Kind    reportKind
	Node    int
	Failure *launcher.RankError
	Trouble string // a failure of the launcher's own
	Final   bool   // the node will not restart
}

// nodes is one launcher's view of all.
type nodes struct {
	place   launcher.Place
	hosts   []string
	reports chan report
	closed  chan struct{}
	waiting *wait // what this launcher waits for

	mu      sync.Mutex // orders the reports
	peers   []net.Conn // node 0 has all others, and they have node 0
	closers []io.Closer
}

// silenceLimit is how long a node's kernel may fail to answer.
const silenceLimit = 2 * time.Minute

// limitSilence breaks conn if its peer is out of reach. Keep-alive alone does not
// while a report is under way, and the kernel would try for a quarter of an hour.
func limitSilence(conn net.Conn) {
	if raw, err := conn.(*net.TCPConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // without the option, it only takes longer
			_ = linux.SetUserTimeout(int(fd), silenceLimit)
		})
	}
}

// listen passes on the reports that come from node.
func (n *nodes) listen(node int, decoder *json.Decoder) {
	deliver := n.publish
	if n.place.Node != 0 {
		deliver = n.deliver
	}
	for {
		var r report
		if decoder.Decode(&r) != nil || r.Node < 0 || r.Node >= n.place.Nodes {
			deliver(report{Kind: gone, Node: node})
			return
		}
		deliver(r)
	}
}

// publish has r delivered on all nodes.
func (n *nodes) publish(r report) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.peers {
		_ = json.NewEncoder(conn).Encode(r) // listen notices a broken connection
	}
	if n.place.Node == 0 {
		n.deliver(r)
	}
}

func (n *nodes) deliver(r report) {
	select {
	case n.reports <- r:
	case <-n.closed:
	}
}

func (n *nodes) stopping() { n.publish(report{Kind: stopping, Node: n.place.Node}) }

func (n *nodes) done(err error, final bool) {
	r := report{Kind: done, Node: n.place.Node, Final: final}
	r.Failure, _ = errors.AsType[*launcher.RankError](err)
	if r.Failure == nil && err != nil {
		r.Trouble, r.Final = err.Error(), true
	}
	n.publish(r)
}

// An outcome is how one attempt ended.
type outcome struct {
	err    error
	blamed int // the node whose own error decides, or -1
	final  bool
}

// awaitOutcome reads the reports of one attempt, until all nodes are done. It calls stop
// if this node's ranks should not go on.
func (n *nodes) awaitOutcome(stop func()) outcome {
	o, ended := outcome{blamed: -1}, make([]bool, n.place.Nodes)
	var failures []*launcher.RankError
	var sources []int
	for slices.Contains(ended, false) {
		n.noteUnfinished(ended, o.err != nil || failures != nil)
		var r report
		select {
		case r = <-n.reports:
		case <-n.closed:
			return o
		}
		switch {
		case r.Failure != nil:
			failures, sources = append(failures, r.Failure), append(sources, r.Node)
		case o.err != nil:
		case r.Trouble != "":
			o.err, o.blamed = fmt.Errorf("node %d (%s): %s", r.Node, n.hosts[r.Node], r.Trouble), r.Node
		case r.Kind == gone && !ended[r.Node]:
			o.err = fmt.Errorf("lost the launcher of node %d (%s): it was killed, or its host is out of reach", r.Node, n.hosts[r.Node])
		}
		if r.Kind == stopping || o.err != nil || failures != nil {
			stop()
		}
		ended[r.Node] = ended[r.Node] || r.Kind != stopping
		o.final = o.final || r.Final || r.Kind == gone
		if r.Kind == gone && r.Node == 0 { // no more news will come
			if o.err == nil && failures == nil {
				o.blamed = n.place.Node
			}
			break
		}
	}
	// A launcher's trouble explains a rank that has merely lost a peer.
	if cause := launcher.Cause(failures); cause != nil && (o.err == nil || cause.Lost < 0) {
		o.err, o.blamed = cause, sources[slices.Index(failures, cause)]
	}
	return o
}

func (n *nodes) noteUnfinished(ended []bool, failed bool) {
	first := slices.Index(ended, false)
	cause := "the ranks here have ended, and those there still run"
	if failed {
		cause = "the job has failed, and the launcher there is frozen or out of reach, or its ranks have a long grace period"
	}
	n.waiting.set("node %d (%s) to finish; %s", first, n.hosts[first], cause)
}

func (n *nodes) close() {
	close(n.closed)
	for _, c := range slices.Backward(n.closers) {
		_ = c.Close() // the job's outcome is known
	}
}
