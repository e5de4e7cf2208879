package mpi

import (
	"errors"
	"runtime"
	"sync"
)

// side is the duplicate of the world on which the checks talk. Its calls do not pass the
// gate, as they are not the caller's, and never wait for another rank.
var side sideChannel

type sideChannel struct {
	mu        sync.Mutex // for all of it, and held in the library
	comm      handle
	closed    bool
	sending   []*sideSend
	notesSent []int // by rank
	notesGot  int
	notes     map[envelope][]note // of messages that have not been received
	owed      map[envelope]int    // messages that were received before their notes
	unsure    map[uint64]bool     // communicators on which a receive has failed, and taken an unknown message
}

// The tags on the side channel.
const (
	tagNote = iota
	tagQuestion
	tagAnswer
)

type sideSend struct {
	handle handle
	pin    runtime.Pinner
}

// send needs s.mu.
func (s *sideChannel) send(data []byte, dest, tag int) error {
	if s.closed {
		return ErrFinalized
	}
	m := new(sideSend)
	m.pin.Pin(&data[0])
	s.sending = append(s.sending, m)
	m.handle = requestNull.handle()
	err := mpiSend.started.ungated(in(data), word(len(data)), typeByte.arg(), word(dest), word(tag), word(s.comm), ref(&m.handle))
	return errors.Join(err, s.retire(mpiTest))
}

// retire drops the oldest sends that are complete, or with mpiWait all. It needs s.mu.
func (s *sideChannel) retire(how *function) (err error) {
	for len(s.sending) > 0 {
		var raw rawStatus
		m, complete := s.sending[0], int32(1)
		if how == mpiWait {
			err = how.ungated(ref(&m.handle), ref(&raw))
		} else {
			err = how.ungated(ref(&m.handle), ref(&complete), ref(&raw))
		}
		if err != nil || complete == 0 {
			return err
		}
		m.pin.Unpin()
		s.sending = s.sending[1:]
	}
	return nil
}

// receive fills buf with a message of just that size, if one has come. It needs s.mu.
func (s *sideChannel) receive(buf []byte, tag int) (source int, found bool) {
	var raw rawStatus
	var message handle
	var flag int32
	if s.closed || mpiImprobe.ungated(anySource.arg(), word(tag), word(s.comm), ref(&flag), ref(&message), ref(&raw)) != nil || flag == 0 {
		return 0, false
	}
	source = raw.field(statusSource)
	return source, mpiMrecv.blocking.ungated(out(buf), word(len(buf)), typeByte.arg(), ref(&message), ref(&raw)) == nil
}

func (s *sideChannel) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return errors.Join(s.retire(mpiWait), mpiCommFree.ungated(ref(&s.comm)))
}
