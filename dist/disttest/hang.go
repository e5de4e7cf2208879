package disttest

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/launcher/exitreport"
	"github.com/lockstep/lockstep/internal/proc"
)

// watch ends the process if the body hangs, since nothing can end a goroutine.
func (p *rankRun) watch(left <-chan struct{}) {
	b, err := p.session.table(p.name)
	if err != nil {
		return // the other ranks still report this one
	}
	go func() {
		<-left
		b.close()
	}()
	first, err := await[int](context.Background(), b, leftTopic, 0)
	if err != nil {
		return
	}
	select {
	case <-left:
	case <-time.After(p.Timeout + slack):
		message := fmt.Sprintf("%s hangs on rank %d (%s), %v after rank %d left the body; if it is only slow, raise dist.WithTimeout",
			p.t.Name(), p.rank, proc.Hostname(), p.Timeout+slack, *first)
		exitreport.Write(message)
		fmt.Fprintf(os.Stderr, "disttest: %s\n\n%s\n", message, stacks())
		os.Exit(1)
	}
}

// stacks returns those of all goroutines but the library's own.
func stacks() string {
	buf := make([]byte, 4<<20)
	all := strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n")[1:]
	return strings.Join(slices.DeleteFunc(all, func(stack string) bool {
		return strings.Contains(stack, "/lockstep/internal/") && !strings.Contains(stack, "/lockstep/dist.") && !strings.Contains(stack, "testing.tRunner")
	}), "\n\n")
}
