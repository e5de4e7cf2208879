package network

import (
	"time"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// A library moves data only while it is polled. So a rank sleeps early only while it waits
// for its peers to arrive.
const (
	arriving = control.Poll(4 * time.Millisecond)
	moving   = control.Poll(time.Second)
)

// A Transport is one rank's end of a group on a backend.
type Transport struct {
	rank, size       int
	group            control.Subgroup
	comm             backend.Comm
	exchanger        backend.Exchanger
	canceler         backend.Canceler // nil if the caller's memory must be staged
	arriving, moving control.Sleeper
	eagerLimit       int // zero if the backend has none
	cube             hypercube

	agreed bool              // the current call's headers are known to be equal
	step   []backend.Message // the next one
	op     backend.Operation // the step that is under way
	// Staging memory. A pipeline alternates between the two of each.
	out, in [2]scratch.Staging
	rows    elem.Rows

	queues     map[int]*queue // by engine.Transfer.Queue
	streaming  int            // messages that are past their first piece
	unfinished int            // operations; the library may touch their memory at any time
}

var _ engine.Network = (*Transport)(nil)

// New returns the transport over comm, which it then owns.
func New(comm backend.Comm, group control.Subgroup) *Transport {
	t := &Transport{
		rank: group.Rank, size: group.Size, group: group, comm: comm, exchanger: backend.ExchangerOf(comm),
		arriving: arriving, moving: moving, cube: newHypercube(group.Rank, group.Size), queues: map[int]*queue{},
	}
	t.canceler, _ = comm.(backend.Canceler)
	if limiter, ok := comm.(backend.EagerLimiter); ok {
		t.eagerLimit = limiter.EagerLimit()
	}
	if sleeper, ok := comm.(control.Sleeper); ok {
		t.arriving, t.moving = sleeper, sleeper
	}
	return t
}

// SetAgreed says that the members have compared the current call's headers in another way.
// A large call then needs no opening steps.
func (t *Transport) SetAgreed() { t.agreed = true }

// agree must come before a call's first step outside the hypercube, whose sizes a member in
// another call would not expect.
func (t *Transport) agree() error {
	if t.agreed {
		return nil
	}
	return t.Barrier()
}

// send and receive add data to the next step. Both sides must give the same length.
func (t *Transport) send(peer int, data []byte)    { t.addPieces(peer, true, data) }
func (t *Transport) receive(peer int, room []byte) { t.addPieces(peer, false, room) }

// addPieces leaves empty data out, and cuts data that is a little over the backend's eager limit
// into messages within it. Up to eagerPieces of them are quicker than one with a handshake.
func (t *Transport) addPieces(peer int, send bool, data []byte) {
	const eagerPieces = 4
	piece := len(data)
	if piece <= eagerPieces*t.eagerLimit {
		piece = t.eagerLimit
	}
	for at := 0; at < len(data); at += piece {
		t.step = append(t.step, backend.Message{Peer: peer, Send: send, Data: engine.Clip(data, at, piece)})
	}
}

// start starts the next step, and finish waits for it.
func (t *Transport) start() (err error) {
	if len(t.step) == 0 {
		return nil
	}
	t.unfinished++
	t.op, err = t.exchanger.Exchange(t.step, backend.Collectives)
	t.dropStep()
	if err != nil {
		return t.giveUp(t.group.Fail(err))
	}
	return nil
}

func (t *Transport) dropStep() {
	clear(t.step) // do not keep buffers alive
	t.step = t.step[:0]
}

func (t *Transport) finish(sleeper control.Sleeper) error {
	if t.op == nil {
		return nil
	}
	var failure error
	err := t.group.Await(func() (done bool) {
		done, failure = t.op.Poll()
		return done || failure != nil
	}, sleeper, nil)
	t.op = nil
	if err == nil && failure != nil {
		err = t.group.Fail(failure)
	}
	if err != nil {
		return t.giveUp(err)
	}
	t.unfinished--
	return nil
}

// run makes the next step.
func (t *Transport) run(sleeper control.Sleeper) error {
	if err := t.start(); err != nil {
		return err
	}
	return t.finish(sleeper)
}

// pipeline makes a series of steps. prepare lists the messages of step k, and consume uses
// what they brought. Each runs while another step is under way.
func (t *Transport) pipeline(steps int, prepare, consume func(k int)) error {
	if err := t.agree(); err != nil || steps == 0 {
		return err
	}
	prepare(0)
	for k := range steps {
		if err := t.start(); err != nil {
			return err
		}
		if k > 0 {
			consume(k - 1)
		}
		if k+1 < steps {
			prepare(k + 1)
		}
		if err := t.finish(t.moving); err != nil {
			return err
		}
	}
	consume(steps - 1)
	return nil
}

// stage returns memory that the backend may use in place of the caller's buf: buf itself,
// or else the start of staging.
func (t *Transport) stage(buf, staging []byte) []byte {
	if t.canceler != nil {
		return buf
	}
	return staging[:len(buf)]
}

// copyUnlessSame copies to or from the result of stage. Where that is the caller's own
// memory it writes nothing, since the backend or the caller may be reading it.
func copyUnlessSame(dst, src []byte) {
	if len(dst) > 0 && len(src) > 0 && &dst[0] != &src[0] {
		copy(dst, src)
	}
}

// reserve returns size bytes of b for stage, and takes no memory if stage needs none.
func (t *Transport) reserve(b *scratch.Staging, size int) []byte {
	if t.canceler != nil {
		return nil
	}
	return b.Reserve(size)
}

// giveUp takes the caller's memory back from the backend, and returns err.
func (t *Transport) giveUp(err error) error {
	if t.canceler != nil && t.unfinished > 0 {
		t.canceler.Cancel()
		t.unfinished = 0
	}
	return err
}

// EndCall implements engine.Transport.
func (t *Transport) EndCall() {
	t.agreed, t.rows = false, elem.Rows{}
	t.dropStep()
	_ = t.giveUp(nil) // after a failed message, or a panic
	if t.unfinished == 0 {
		t.releaseCollective()
	}
}

// releaseCollective releases the memory of a collective.
func (t *Transport) releaseCollective() {
	t.cube.release()
	for i := range t.out {
		t.out[i].Release()
		t.in[i].Release()
	}
}

// releaseAll also releases the memory of messages that a failure has cut short.
func (t *Transport) releaseAll() {
	t.releaseCollective()
	for _, q := range t.queues {
		q.buffer.Release()
	}
}

// Close implements engine.Transport.
func (t *Transport) Close() error {
	if t.unfinished > 0 {
		return backend.Abandon(t.comm, t.releaseAll)
	}
	t.releaseAll()
	return t.comm.Close()
}
