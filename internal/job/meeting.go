package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/tcp"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/net/protocol"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/proc/notice"
)

// handSetPort is where ranks that are placed by hand meet, if they name no port.
const handSetPort = 15000

// A meeting is a job during its Init.
type meeting struct {
	*Job
	// session is nil unless the ranks meet at a store. It stays open: until the control agent
	// runs, only the store can tell that a rank was lost.
	session *store.Session
}

func (m *meeting) meetThroughStore(ctx context.Context) (backend.Comm, error) {
	if err := linux.Check(); err != nil {
		return nil, fmt.Errorf("a job of %d ranks: %w", m.placement.Size, err)
	}
	p, url := &m.placement, m.settings.InitMethod
	if !m.settings.NamesStore() {
		p.MasterAddr = cmp.Or(p.MasterAddr, "127.0.0.1")
		if p.MasterPort < 0 {
			p.MasterPort = handSetPort
		}
		url = "tcp://" + net.JoinHostPort(p.MasterAddr, strconv.Itoa(p.MasterPort))
	}
	session, err := store.Join(ctx, store.Config{
		URL: url, Rank: p.Rank, Size: p.Size, ManyHosts: p.NumNodes != 1, Environ: os.Environ(),
		Protocol: protocol.Current(), Notice: m.sayWaiting,
	})
	if err != nil {
		return nil, typed(err)
	}
	var b *tcp.Backend
	err = m.runStep("connect to each other", func() (err error) {
		b, err = tcp.Open(ctx, session)
		return err
	})
	if err != nil {
		return nil, typed(fmt.Errorf("after the ranks had met at %s: %w", url, errors.Join(err, session.Abandon(err))))
	}
	m.bootstrap, m.mesh, m.session = b, b.Mesh(), session
	return b.Connect(ctx, sequence(p.Size), 0)
}

// typed adds to an error of the store the type that dist has for it.
func typed(err error) error {
	if missing, ok := errors.AsType[*store.MissingError](err); ok && errors.Is(err, context.DeadlineExceeded) {
		return newLateError(err, missing.Ranks)
	}
	if loss, ok := errors.AsType[*store.LostError](err); ok {
		return &typedError{err, &control.PeerLostError{Rank: loss.Rank}}
	}
	return err
}

// A typedError has a text of its own, and is also one of dist's typed errors.
type typedError struct {
	error
	kind error
}

func (e *typedError) Unwrap() []error { return []error{e.error, e.kind} }

func newLateError(err error, missing []int) error {
	return &typedError{err, &control.TimeoutError{Missing: missing}}
}

// whileWatched runs steps of Init so that the loss of any rank ends them and is named.
func (m *meeting) whileWatched(steps func() error) error {
	if m.session == nil {
		return steps()
	}
	var loss *store.LostError
	stop := m.session.OnLoss(func(lost *store.LostError) {
		loss = lost
		m.postLoss(lost)
	})
	err := steps()
	stop()
	_, timedOut := errors.AsType[*control.TimeoutError](err)
	if err != nil && m.service.Monitor.Failed() && !timedOut && !errors.Is(err, context.Canceled) {
		// A rank that fails says so before it closes its connections. One that dies cannot.
		if late, ok := errors.AsType[*store.LostError](m.session.Explain(err)); ok && late.Reason == "" {
			loss = late
		}
		if loss != nil {
			err = typed(fmt.Errorf("dist: Init cannot complete: %w", loss))
		}
	}
	return err
}

// postLoss ends the service group's waits.
func (m *meeting) postLoss(loss *store.LostError) {
	var delay time.Duration
	if loss.Reason != "" { // this rank may be about to fail for the same reason, in its own words
		delay = time.Second
	}
	failure := &control.Failure{Kind: control.Lost, Seq: 1, Ranks: []int{loss.Rank}, Text: "dist: Init cannot complete: " + loss.Error()}
	if failure.Valid(len(m.service.Ranks)) {
		table := m.service.table
		time.AfterFunc(delay, func() { table.Post(failure) })
	}
}

// leave closes the session, if there is one. failure is that of Init.
func (m *meeting) leave(failure error) {
	switch {
	case m.session == nil:
	case failure != nil:
		_ = m.session.Abandon(failure) // failure says more
	default:
		if err := m.session.Close(); err != nil {
			slog.Warn("dist: " + err.Error())
		}
	}
}

// waitingFor says what Init waits for, unless stop is called soon.
func (j *Job) waitingFor(what string) (stop func()) {
	return notice.Start(func() { j.sayWaiting(what) })
}

// sayWaiting leaves the word to two ranks of each node, where a launcher joins their output.
// One of them may be the rank that is missing.
func (j *Job) sayWaiting(what string) {
	p := &j.placement
	if p.LocalRank <= 1 || p.Launcher == cluster.ByHand {
		slog.Warn(fmt.Sprintf("dist: Init on rank %d has waited %v for %s", p.Rank, notice.After, what))
	}
}
