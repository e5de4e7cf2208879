package mpi

import (
	"fmt"
	"math/bits"
)

// Wildcards, and the rank that is nobody. None is -1, so that a rank computed
// wrongly is an error and not a wildcard.
const (
	AnySource = -1001 // receive from any rank
	AnyTag    = -1002 // receive with any tag
	ProcNull  = -1003 // a send to it, or a receive from it, does nothing
)

// A Status describes a message that was received or probed. For other operations
// only Cancelled is set.
type Status struct {
	Source    int
	Tag       int
	Count     int  // in elements
	Cancelled bool // [Request.Cancel] withdrew the receive
}

// emptyStatus is that of no request.
var emptyStatus = Status{Source: AnySource, Tag: AnyTag}

// decode returns an error if the message is not whole elements of the given size.
func (s *rawStatus) decode(size int) (Status, error) {
	status := Status{Source: s.field(statusSource), Tag: s.field(statusTag)}
	if size&(size-1) == 0 {
		status.Count = s.size() >> bits.TrailingZeros(uint(size)) // a division would show in a ping-pong
	} else {
		status.Count = s.size() / size
	}
	if status.Source < 0 {
		return Status{Source: ProcNull, Tag: AnyTag}, nil
	}
	if status.Count*size != s.size() {
		return status, notWhole(status.Source, s.size(), size)
	}
	return status, nil
}

func notWhole(source, bytes, size int) error {
	return fmt.Errorf("the message from rank %d has %d bytes, which is no whole number of %d-byte elements; "+
		"use the sender's element type", source, bytes, size)
}

// endStatus finishes a blocking call that filled in raw.
func (k *call) endStatus(raw *rawStatus) (status Status, err error) {
	if !k.failed() {
		status, k.err = raw.decode(k.unit.size)
	}
	return status, k.end()
}

// doStatus is do for a function that fills in raw, which is among args.
func (k *call) doStatus(f *function, raw *rawStatus, args ...arg) {
	switch {
	case k.err != nil:
	case k.checked != nil:
		k.doChecked(f, raw, args)
	default:
		k.err = f.receive(raw, args...)
	}
}

// endReceive is endStatus for a call that took the message.
func (k *call) endReceive(raw *rawStatus) (Status, error) {
	if k.checked != nil {
		k.err = k.checked.received(raw, k.err)
	}
	return k.endStatus(raw)
}

func (k *call) dest(rank int) arg {
	if rank == ProcNull {
		return procNull.arg()
	}
	return k.rank("destination", rank)
}

func (k *call) source(rank int) arg {
	switch rank {
	case ProcNull:
		return procNull.arg()
	case AnySource:
		return anySource.arg()
	}
	return k.rank("source", rank)
}

func (k *call) tag(tag int) arg {
	if !k.failed() && (tag < 0 || tag > session.maxTag) {
		k.failf("tag %d is outside this library's range, 0 to %d", tag, session.maxTag)
	}
	return word(tag)
}

func (k *call) tagOrAny(tag int) arg {
	if tag == AnyTag {
		return anyTag.arg()
	}
	return k.tag(tag)
}
