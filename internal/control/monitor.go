package control

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// Config describes a group to its Monitor.
type Config struct {
	Label   string   // names the group in errors
	Member  int      // this rank, in the group
	Ranks   []int    // the members' world ranks
	Hosts   []string // by world rank; nil if they are not known
	Timeout time.Duration
	// HostTimeout is how long a peer's host may be silent. If it is zero, Timeout is that
	// limit for the calls that it does not bound otherwise.
	HostTimeout time.Duration
}

// A Monitor follows one rank through the calls of one group. Only Interrupt, Recent,
// Waiting and Entered may be called while another goroutine uses it.
type Monitor struct {
	// Header describes the current call.
	Header Header

	cfg        Config
	table      StatusTable
	signals    Signals
	seq        uint64 // the number of the latest collective
	refusal    Refusal
	badMessage bool // the table says so
	slowPath   bool // Begin and End must take their slow paths: the member has failed or badMessage, or is traced
	failed     error
	observer   Observer // may be nil
	tracer     Tracer   // nil unless calls are traced

	others        []int // the members but this one
	ctx           context.Context
	peers         []int // of the latest Await
	waited        bool  // the current call has, as wait says
	wait          wait
	failureSeenAt time.Time // when a waiter first saw a failure on the table
	interrupted   atomic.Bool
	failure       *Failure // the one behind failed

	recorder recorder
	shown    shownWait

	// Detector.Add sets these three. Without them no cycle is found, and no timeout is paused.
	detector *Detector
	id       uint64
	messages Messages
	search   search
}

// A wait is what a Monitor remembers of all the waiting in one call.
type wait struct {
	since, checkedAt, scannedAt time.Time
	singleProc                  bool
	warning, warned             bool
	query                       query
	pause                       pause
	silence                     silenceCheck
	dueAt, warningAt            time.Time // when a check first found the error or the warning due
}

// NewMonitor returns the monitor of a group that has made no call yet.
func NewMonitor(cfg Config, table StatusTable) *Monitor {
	m := &Monitor{cfg: cfg, table: table, signals: table.Signals(), others: make([]int, 0, len(cfg.Ranks))}
	for member := range cfg.Ranks {
		if member != cfg.Member {
			m.others = append(m.others, member)
		}
	}
	m.observer, _ = table.(Observer)
	if m.observer != nil {
		m.tracer = m.observer.Observe(m)
		m.slowPath = m.tracer != nil
	}
	return m
}

// Extend replaces the table by one that has the same Signals and reaches further, once
// the hosts are known.
func (m *Monitor) Extend(table StatusTable, hosts []string) { m.table, m.cfg.Hosts = table, hosts }

// Table returns the monitor's table.
func (m *Monitor) Table() StatusTable { return m.table }

// Config returns what the monitor was made with. It must not be changed.
func (m *Monitor) Config() *Config { return &m.cfg }

// Begin starts a call. invalid is the result of checking its arguments. End must
// follow in any case.
//
// A collective that is invalid, or whose context has ended, is refused: it takes
// its number but sends nothing. If every member refuses it, the group carries
// on. Otherwise those that made the call get a MismatchError, and are never
// paired with this rank's next call.
func (m *Monitor) Begin(ctx context.Context, h *Header, invalid error) error {
	m.Header = *h
	if h.Call.Collective() {
		m.seq++
		m.advance(entered(m.seq))
	}
	m.Header.Seq = uint32(m.seq)
	m.recorder.note(h, m.seq)
	if invalid != nil || m.slowPath || m.signals.Failed.Load() != 0 || m.interrupted.Load() || ctx == nil || ctx.Err() != nil {
		if err := m.checkBegin(ctx, invalid); err != nil {
			m.recorder.detail().failed = true
			return err
		}
	}
	m.ctx, m.waited = ctx, false
	return nil
}

// checkBegin returns the reason why a call cannot begin, if there is one.
func (m *Monitor) checkBegin(ctx context.Context, invalid error) error {
	if m.tracer != nil {
		m.tracer.Begin(m.Header, m.seq, m.recorder.detail().site())
	}
	if m.failed != nil {
		return fmt.Errorf("dist: %v: group %s is unusable after an earlier failure: %w", m.Header.Call, m.cfg.Label, m.failed)
	}
	if m.interrupted.Load() {
		return m.fail(m.cutShort())
	}
	m.noteBadMessage(invalid)
	if reason := cmp.Or(invalid, ContextError(ctx)); reason != nil {
		return m.refuse(reason)
	}
	if f := m.table.Failure(); f != nil {
		return m.adopt(f)
	}
	return nil
}

// End finishes the current call, whether or not it succeeded.
func (m *Monitor) End() {
	m.ctx = nil
	if m.slowPath {
		m.endSlowly()
		return
	}
	*m.signals.Position = 2 * m.seq // finished, spelled out to keep End small enough to inline
}

func (m *Monitor) endSlowly() {
	if m.failed == nil {
		m.advance(finished(m.seq))
	}
	if m.tracer != nil {
		m.tracer.End(m.recorder.detail().failed)
	}
}

func (m *Monitor) advance(p Position) { *m.signals.Position = uint64(p) }

func (m *Monitor) refuse(reason error) error {
	if m.Header.Call.Collective() {
		if m.refusal.Last == 0 || m.refusal.Last != m.seq-1 {
			m.refusal = Refusal{First: m.seq, Reason: fmt.Sprintf("%v: %v", m.Header.Call, reason)}
		}
		m.refusal.Last = m.seq
		m.table.Refuse(m.refusal)
	}
	return fmt.Errorf("dist: %v on group %s, rank %d: %w", m.Header.Call, m.cfg.Label, m.cfg.Ranks[m.cfg.Member], reason)
}

// noteBadMessage shows whether this member's latest call was a message that could not be sent or
// received. Its peer would otherwise wait until the deadline.
func (m *Monitor) noteBadMessage(invalid error) {
	was := m.badMessage
	m.badMessage = invalid != nil && !m.Header.Call.Collective()
	if m.badMessage {
		m.table.RefuseMessage(fmt.Sprintf("%v: %v", m.Header.Call, invalid))
	} else if was {
		m.table.RefuseMessage("")
	}
	m.slowPath = m.badMessage || m.tracer != nil
}

// Failed reports whether any member has made the group unusable.
func (m *Monitor) Failed() bool { return m.failed != nil || m.table.Failure() != nil }

// Interrupt makes the current call fail if it goes on waiting, and any later one at once.
func (m *Monitor) Interrupt() { m.interrupted.Store(true) }

// fail makes the group unusable and tells the other members. It returns the
// first cause, which may be theirs.
func (m *Monitor) fail(f *Failure) error {
	f.Seq = m.seq
	if !m.Header.Call.Collective() {
		f.Seq++
	}
	m.table.Post(f)
	if first := m.table.Failure(); first != nil && first.Seq <= f.Seq && first.Text != f.Text && f.cause == nil {
		f = first
	}
	return m.adopt(f)
}

// adopt makes f the reason why this member cannot use the group.
func (m *Monitor) adopt(f *Failure) error {
	m.failure, m.failed, m.slowPath = f, f.err(), true
	m.recorder.detail().failed = true
	if m.observer != nil {
		m.observer.Failed(f)
	}
	return m.failed
}

// PassOn makes the failure of m's call, if any, that of a group which the call was making. Its
// members then get the same cause, whichever of the two tables they look at first.
func (m *Monitor) PassOn(child StatusTable) {
	if m.failure == nil {
		return
	}
	f := *m.failure
	f.Seq = 1
	child.Post(&f)
}

// call names the current call: `AllReduce #412 on group "world"`.
func (m *Monitor) call() string {
	switch c := m.Header.Call; {
	case c == Init, c == Finalize:
		return c.String()
	case c.Collective():
		return fmt.Sprintf("%v #%d on group %s", c, m.seq, m.cfg.Label)
	default:
		return fmt.Sprintf("%v on group %s", c, m.cfg.Label)
	}
}

func (m *Monitor) self() string { return m.cfg.locate(m.cfg.world(m.cfg.Member)) }
