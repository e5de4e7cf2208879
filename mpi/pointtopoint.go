package mpi

import (
	"errors"
	"slices"
	"unsafe"
)

var (
	mpiSend            = declareForms("MPI_Send", "MPI_Isend")
	mpiSsend           = declareForms("MPI_Ssend", "MPI_Issend")
	mpiRsend           = declareForms("MPI_Rsend", "MPI_Irsend")
	mpiRecv            = declareForms("MPI_Recv", "MPI_Irecv")
	mpiSendrecv        = declare("MPI_Sendrecv")
	mpiSendrecvReplace = declare("MPI_Sendrecv_replace")
)

// Send sends data to rank dest. It returns when data may be changed again, which
// may be only once the message is being received.
//
// It is MPI_Send.
func Send[T any](c *Comm, data []T, dest, tag int) error {
	// What is shorter than a pointer holds none, and the compiler knows the size.
	if unsafe.Sizeof(data[0]) < 8 || isScalar[T]() {
		start, size := extentOf(data)
		if taken, err := c.sendDirect(start, size, dest, tag); taken {
			return err
		}
	}
	k := begin[T](c, "Send")
	k.send(mpiSend, memory(data), dest, tag)
	return k.end()
}

// Isend starts a [Send].
//
// It is MPI_Isend.
func Isend[T any](c *Comm, data []T, dest, tag int) (*Request, error) {
	k := beginStarted(c, "Isend", nil, data)
	k.send(mpiSend, memory(data), dest, tag)
	return k.endStarted()
}

// Ssend is a [Send] that returns only once dest has begun to receive.
//
// It is MPI_Ssend.
func Ssend[T any](c *Comm, data []T, dest, tag int) error {
	k := begin[T](c, "Ssend")
	k.send(mpiSsend, memory(data), dest, tag)
	return k.end()
}

// Issend starts an [Ssend].
//
// It is MPI_Issend.
func Issend[T any](c *Comm, data []T, dest, tag int) (*Request, error) {
	k := beginStarted(c, "Issend", nil, data)
	k.send(mpiSsend, memory(data), dest, tag)
	return k.endStarted()
}

// Rsend is a [Send] whose receive dest must already have started.
//
// It is MPI_Rsend.
func Rsend[T any](c *Comm, data []T, dest, tag int) error {
	k := begin[T](c, "Rsend")
	k.send(mpiRsend, memory(data), dest, tag)
	return k.end()
}

// Irsend starts an [Rsend].
//
// It is MPI_Irsend.
func Irsend[T any](c *Comm, data []T, dest, tag int) (*Request, error) {
	k := beginStarted(c, "Irsend", nil, data)
	k.send(mpiRsend, memory(data), dest, tag)
	return k.endStarted()
}

func (k *call) send(f forms, data []byte, dest, tag int) {
	k.noteMessage(nil, data, dest, tag)
	count, datatype := k.extent(data)
	k.issue(f, in(data), count, datatype, k.dest(dest), k.tag(tag), k.on())
}

// Recv receives a message into the start of buf. The source may be [AnySource] and
// the tag [AnyTag]. A message that is longer than buf gives [ErrTruncated], and leaves
// the contents of buf undefined.
//
// It is MPI_Recv.
func Recv[T any](c *Comm, buf []T, source, tag int) (Status, error) {
	// The test is that of Send.
	if unsafe.Sizeof(buf[0]) < 8 || isScalar[T]() {
		start, size := extentOf(buf)
		switch got, taken, err := c.recvDirect(start, size, source, tag); {
		case err != nil:
			return Status{}, err
		case taken:
			unit := max(1, uint(unsafe.Sizeof(buf[0])))
			status := Status{Source: source, Tag: tag, Count: int(uint(got) / unit)}
			if uint(got)%unit != 0 {
				return status, named("Recv", notWhole(source, got, int(unit)))
			}
			return status, nil
		}
	}
	k := begin[T](c, "Recv")
	k.noteReceive(memory(buf), source, tag)
	count, datatype := k.extent(memory(buf))
	return k.recv(out(buf), count, datatype, source, tag)
}

func (k *call) recv(buf, count, datatype arg, source, tag int) (Status, error) {
	var raw rawStatus
	k.doStatus(mpiRecv.blocking, &raw, buf, count, datatype, k.source(source), k.tagOrAny(tag), k.on(), ref(&raw))
	return k.endReceive(&raw)
}

// Irecv starts a [Recv].
//
// On Open MPI, keeping a message that is too long within a buf of more than 4 KiB takes a
// second copy of every message. [WithUnguardedIrecv] saves that.
//
// It is MPI_Irecv.
func Irecv[T any](c *Comm, buf []T, source, tag int) (*Request, error) {
	k := beginStarted(c, "Irecv", buf, nil)
	return k.irecvInto(memory(buf), source, tag)
}

func (k *call) irecvInto(buf []byte, source, tag int) (*Request, error) {
	k.noteReceive(buf, source, tag)
	into, count, datatype := k.irecvExtent(buf)
	return k.irecv(into, count, datatype, source, tag)
}

// irecvExtent describes buf so that no message can go beyond it.
func (k *call) irecvExtent(buf []byte) (into, count, datatype arg) {
	if k.bounce() {
		return ref(k.request.bounce), word(gappedCount), word(gapped)
	}
	count, datatype = k.guardedExtent(buf)
	return out(buf), count, datatype
}

func (k *call) irecv(buf, count, datatype arg, source, tag int) (*Request, error) {
	k.request.receives = k.unit.size
	checkedSource, checkedTag := k.source(source), k.tagOrAny(tag)
	if source == ProcNull {
		// MPICH 4.0 leaves the status of such a request unset.
		k.request.status = Status{Source: ProcNull, Tag: AnyTag}
	} else {
		k.issue(mpiRecv, buf, count, datatype, checkedSource, checkedTag, k.on())
	}
	return k.endStarted()
}

// Sendrecv receives into dst from source while it sends src to dest, so that a
// ring of such calls cannot deadlock. Pass the same slice twice to replace it.
//
// It is MPI_Sendrecv, or MPI_Sendrecv_replace.
func Sendrecv[T any](c *Comm, dst []T, source, recvTag int, src []T, dest, sendTag int) (Status, error) {
	k := begin[T](c, "Sendrecv")
	into, from := memory(dst), memory(src)
	var raw rawStatus
	if same(into, from) && len(from) > pieceBytes && !k.failed() {
		from = append([]byte(nil), from...) // libraries size their own copy with an int
	}
	k.noteReceive(nil, source, recvTag)
	count, datatype := k.extent(from)
	if same(into, from) {
		k.noteMessage(into, from, dest, sendTag)
		k.doStatus(mpiSendrecvReplace, &raw, out(into), count, datatype, k.dest(dest), k.tag(sendTag),
			k.source(source), k.tagOrAny(recvTag), k.on(), ref(&raw))
		return k.endReceive(&raw)
	}
	k.apart(into, from, "pass the same slice twice, or separate ones")
	k.noteMessage(into, from, dest, sendTag)
	dstCount, dstType := k.extent(into)
	k.doStatus(mpiSendrecv, &raw, in(from), count, datatype, k.dest(dest), k.tag(sendTag),
		out(into), dstCount, dstType, k.source(source), k.tagOrAny(recvTag), k.on(), ref(&raw))
	return k.endReceive(&raw)
}

// Isendrecv starts a [Sendrecv]. Its status is that of the receive.
//
// It does the work of MPI_Isendrecv and MPI_Isendrecv_replace.
func Isendrecv[T any](c *Comm, dst []T, source, recvTag int, src []T, dest, sendTag int) (*Request, error) {
	if same(memory(dst), memory(src)) {
		src = slices.Clone(src)
	}
	k := beginStarted(c, "Isendrecv", nil, src)
	k.apart(memory(dst), memory(src), "pass the same slice twice, or separate ones")
	k.source(source)
	k.tagOrAny(recvTag)
	k.send(mpiSend, memory(src), dest, sendTag)
	send, err := k.endStarted()
	if err != nil {
		return nil, err
	}
	k = beginStarted(c, "Isendrecv", dst, nil)
	recv, err := k.irecvInto(memory(dst), source, recvTag)
	if err != nil {
		return nil, err
	}
	send.checked.excuse()
	r := composite("Isendrecv", func() (Status, bool, error) {
		status, received, recvErr := recv.Test()
		_, sent, sendErr := send.Test()
		if !received || !sent {
			return Status{}, false, running()
		}
		return status, true, errors.Join(errors.Unwrap(recvErr), errors.Unwrap(sendErr))
	})
	r.checked = recv.checked
	return r, nil
}
