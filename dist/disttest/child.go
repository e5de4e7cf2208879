package disttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// An assignment tells a child which call of Run it is for.
type assignment struct {
	Test  []byte // a name need not be UTF-8
	Call  int
	Ranks int
	Store netip.AddrPort
	Root  string
	Dir   string // for the ranks' logs
	Flags map[string]string
}

func (o assignment) inputsLog(rank int) string {
	return filepath.Join(o.Dir, fmt.Sprint("inputs-", rank))
}

// resultTopic says whether a child's test had failed at its end, after the body's cleanups.
const resultTopic = "result"

type child struct {
	*session
	assignment
	reached bool
	err     error
}

func newChild(place cluster.Placement) (*child, error) {
	c := new(child)
	if err := json.Unmarshal([]byte(env.Disttest.Get()), &c.assignment); err != nil {
		return nil, fmt.Errorf("%s is for this package's own use; unset it: %w", env.Disttest, err)
	}
	setenv(string(env.Disttest)) // a test may start a test binary of its own
	root = c.Root
	if testFlag("testlogfile") != "" {
		c.Flags["testlogfile"] = c.inputsLog(place.Rank)
	}
	var err error
	if place.PMI { // mpirun would mix the ranks' output
		err = redirect(launcher.LogPath(c.Dir, place.Rank))
	}
	if err = errors.Join(err, setTestFlags(c.Flags)); err != nil {
		return nil, err
	}
	if c.session, err = newSession(place); err != nil {
		return nil, err
	}
	c.store = c.Store
	return c, nil
}

func redirect(path string) error {
	log, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Dup2(int(log.Fd()), 1), unix.Dup2(int(log.Fd()), 2), log.Close())
}

func (c *child) run(t *testing.T, r request) {
	t.Helper()
	target := t.Name() == string(c.Test) && r.call == c.Call
	if !target && c.active.Load() == nil {
		return // other ranks have done this call, or will
	}
	if target {
		c.reached = true
		t.Cleanup(func() { c.err = c.report(t.Failed()) })
	}
	(&rankRun{session: c.session, request: r, t: t, lastRun: true}).execute(arrival{Ranks: c.Ranks})
	t.SkipNow() // the rest of the test is the parent's
}

func (c *child) report(failed bool) error {
	b, err := c.table(tableName(string(c.Test), 0, c.Call))
	if err != nil {
		return err
	}
	defer b.close()
	return publish(b, resultTopic, c.rank, failed)
}

// finish gives 0 after a plain failure, or the ranks that are still writing would be stopped.
func (c *child) finish(int) (int, error) {
	switch {
	case !c.reached:
		return 1, fmt.Errorf("this rank ended without reaching Run in %s; a test's name, and its path to Run, must be the same in every process", c.Test)
	case c.broken.Load() != nil:
		return 1, nil
	}
	return 0, errors.Join(c.err, c.close())
}
