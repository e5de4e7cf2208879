package job

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/lockstep/lockstep/internal/proc"
)

// A rank that leaves a group warns of what the program has forgotten there: started calls that
// it never waited for, and messages that nobody received. Close waits for no other rank, so it
// cannot see a message that is still under way. Finalize finds those, by comparing counts.

// maxNamed is how many calls or messages a warning lists.
const maxNamed = 4

// warnOfLeftovers follows stop.
func (g *Group) warnOfLeftovers() {
	quiet := proc.Panicking() || g.job.aborting.Load() || g.job.following.Load()
	if !quiet {
		g.warnOfUnwaited()
	}
	if quiet || g.Monitor.Failed() { // a failure leaves messages behind, and has its own error
		g.job.messages.invalidate()
		return
	}
	g.warnOfTagged()
	unreceived := g.Engine.TakeUnreceived()
	g.job.messages.add(g, unreceived)
	if len(unreceived) == 0 {
		return
	}
	names := make([]string, len(unreceived))
	for i, m := range unreceived {
		names[i] = fmt.Sprintf("%v from rank %d to rank %d", m.Shape, g.Ranks[m.From], g.Ranks[m.To])
	}
	warnOfUnreceived("on group "+g.label+", ", len(names), listSome(names, len(names)))
}

func (g *Group) warnOfUnwaited() {
	s := &g.started
	s.mu.Lock()
	s.dropWaited()
	count, works := int(s.unwaited.Load()), s.recorded
	s.recorded = nil
	s.mu.Unlock()
	if count == 0 {
		return
	}
	var names []string
	for _, w := range works[:min(len(works), maxNamed)] {
		name := w.Call.String()
		if w.header.Call == w.Call {
			name = w.header.String()
		}
		if w.Err != nil {
			name += fmt.Sprintf(" (which failed: %v)", w.Err)
		}
		names = append(names, "Start"+name)
	}
	slog.Warn(fmt.Sprintf("dist: on group %s, rank %d never waited for %s: %s; call Wait on each Work, before its buffers are used",
		g.label, g.Ranks[g.Rank], countOf(count, "started call", "started calls"), listSome(names, count)))
}

func countOf(n int, one, several string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", several)
}

// listSome lists the first of names, which are some of total.
func listSome(names []string, total int) string {
	shown := min(len(names), maxNamed)
	list := strings.Join(names[:shown], ", ")
	if shown < total {
		list += ", ..."
	}
	return list
}
