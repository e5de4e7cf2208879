package mpi

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log"
	"reflect"
	"runtime"
	"sync"

	"github.com/lockstep/lockstep/internal/proc/poll"
	"github.com/lockstep/lockstep/mpi"
)

// A transport carries messages over MPI, whose tags have too small a range. So a
// sender picks an MPI tag that it is not using, a ticket, sends a notice of the
// caller's tag and the ticket, and sends the payload synchronously under the
// ticket. Receivers queue all notices, and each matches the one that it wants.
//
// Waiting is by polling, so that many blocked goroutines do not each spin a thread.
type transport struct {
	mu                sync.Mutex
	notices, payloads *mpi.Comm
	started           bool // Init started MPI
	sending           map[route]bool
	receiving         map[route]bool
	tickets           map[int]bool       // in use by this process
	unmatched         map[route][]notice // those that await a Receive, oldest first
}

type route struct{ peer, tag int }

type notice struct{ tag, ticket, size int }

func (t *transport) Init() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.payloads != nil {
		return errors.New("mpi: Init was called twice")
	}
	if !mpi.Initialized() {
		if err := mpi.Init(); err != nil {
			return err
		}
		t.started = true
	}
	t.sending, t.receiving, t.tickets, t.unmatched = map[route]bool{}, map[route]bool{}, map[int]bool{}, map[route][]notice{}
	if t.notices, err = mpi.World().Dup(); err == nil {
		t.payloads, err = mpi.World().Dup()
	}
	return err
}

func (t *transport) Finalize() {
	t.mu.Lock()
	defer t.mu.Unlock()
	var err error
	if t.started {
		err = mpi.Finalize()
	} else {
		err = errors.Join(t.notices.Free(), t.payloads.Free())
	}
	if err != nil {
		log.Println(err)
	}
}

func (t *transport) comm() *mpi.Comm {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.payloads
}

func (t *transport) Rank() int { return t.comm().Rank() }
func (t *transport) Size() int { return t.comm().Size() }

// claim marks r as busy until the function that it returns is called.
func (t *transport) claim(busy *map[route]bool, r route) (release func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.payloads == nil:
		return nil, fmt.Errorf("mpi: %w", mpi.ErrNotInitialized)
	case r.peer < 0 || r.peer >= t.payloads.Size():
		return nil, fmt.Errorf("mpi: there is no rank %d; the job has 0 to %d", r.peer, t.payloads.Size()-1)
	case (*busy)[r]:
		return nil, TagExists{Tag: r.tag}
	}
	(*busy)[r] = true
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(*busy, r)
	}, nil
}

func (t *transport) takeTicket() (ticket int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.tickets[ticket] {
		ticket++
	}
	t.tickets[ticket] = true
	return ticket
}

func (t *transport) returnTicket(ticket int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.tickets, ticket)
}

func await(r *mpi.Request, err error) error {
	if err == nil {
		_, err = r.WaitContext(context.Background())
	}
	return err
}

func (t *transport) Send(data any, destination, tag int) error {
	release, err := t.claim(&t.sending, route{destination, tag})
	if err != nil {
		return err
	}
	defer release()
	if v := reflect.ValueOf(data); v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("mpi: Send: cannot encode a nil %T", data)
	}
	var payload bytes.Buffer
	if err := gob.NewEncoder(&payload).Encode(data); err != nil {
		return fmt.Errorf("mpi: Send: %w", err)
	}
	ticket := t.takeTicket()
	defer t.returnTicket(ticket)
	sent, err := mpi.Issend(t.payloads, payload.Bytes(), destination, ticket)
	if err != nil {
		return err
	}
	return await(sent, await(mpi.Isend(t.notices, []notice{{tag, ticket, payload.Len()}}, destination, 0)))
}

func (t *transport) Receive(data any, source, tag int) error {
	if v := reflect.ValueOf(data); data != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		return fmt.Errorf("mpi: Receive: data must point to a variable, and is a %T that does not", data)
	}
	release, err := t.claim(&t.receiving, route{source, tag})
	if err != nil {
		return err
	}
	defer release()
	for {
		switch n, found, err := t.match(route{source, tag}); {
		case err != nil:
			return err
		case found:
			return t.fetch(data, source, n)
		}
		runtime.Gosched()
		poll.Yield()
	}
}

// match queues the notices that have come, and takes out the oldest for r.
func (t *transport) match(r route) (n notice, found bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.unmatched[r]) == 0 {
		m, err := mpi.Improbe[notice](t.notices, mpi.AnySource, 0)
		if m == nil {
			return n, false, err
		}
		got := make([]notice, 1)
		if _, err := m.Recv(got); err != nil {
			return n, false, err
		}
		from := route{m.Source, got[0].tag}
		t.unmatched[from] = append(t.unmatched[from], got[0])
	}
	n, t.unmatched[r] = t.unmatched[r][0], t.unmatched[r][1:]
	if len(t.unmatched[r]) == 0 {
		delete(t.unmatched, r)
	}
	return n, true, nil
}

func (t *transport) fetch(data any, source int, n notice) error {
	payload := make([]byte, n.size)
	if err := await(mpi.Irecv(t.payloads, payload, source, n.ticket)); err != nil {
		return err
	}
	if err := gob.NewDecoder(bytes.NewReader(payload)).Decode(data); err != nil {
		return fmt.Errorf("mpi: Receive from rank %d with tag %d: %w", source, n.tag, err)
	}
	return nil
}
