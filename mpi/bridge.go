package mpi

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/lockstep/lockstep/internal/native/mpigate"
	"github.com/lockstep/lockstep/internal/native/pace"
)

// A handle is the value of any MPI handle. A library whose handles are 32 bits
// wide reads and writes its low half, which comes first in memory.
type handle uintptr

// A function is an entry point of the library.
type function struct {
	name     string
	optional bool    // some complete libraries lack it
	address  uintptr // 0 until the library is loaded, or if it has no such function
}

var functions []*function

// declare names a function for the loader to look up.
func declare(name string) *function {
	f := &function{name: name}
	functions = append(functions, f)
	return f
}

func declareOptional(name string) *function {
	f := declare(name)
	f.optional = true
	return f
}

// An arg is an argument of a function: a pointer, or else an integer. A pointer
// stays one until it is in C, so the runtime keeps its target alive and may move
// the stack that it points into until then.
type arg struct {
	pointer unsafe.Pointer
	word    uintptr
}

func word[I ~int | ~int32 | ~int64 | ~uintptr](x I) arg { return arg{word: uintptr(x)} }

func truth(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

// ref passes a variable, which holds no Go pointer.
func ref[T any](p *T) arg { return arg{pointer: unsafe.Pointer(p)} }

// nowhere stands in for empty slices: a library may refuse a null buffer, or take
// it for MPI_IN_PLACE. Sources have their own, as libraries also refuse aliases.
var nowhere [2]uint64

// in passes a slice that the library reads.
func in[T any](s []T) arg {
	if len(s) == 0 {
		return ref(&nowhere[0])
	}
	return ref(&s[0])
}

// out passes a slice that the library may write.
func out[T any](s []T) arg {
	if len(s) == 0 {
		return ref(&nowhere[1])
	}
	return ref(&s[0])
}

// text passes a string that has no NUL in it.
func text(s string) arg { return in(append([]byte(s), 0)) }

func (s *rawStatus) field(offset *constant) int { return int(s.fields[offset.value/4]) }
func (s *rawStatus) size() int                  { return int(s.bytes) }

// call calls f, if the state of MPI allows it.
func (f *function) call(args ...arg) error { return f.receive(nil, args...) }

// receive is call for a function that fills in status, which is among args.
func (f *function) receive(status *rawStatus, args ...arg) error {
	if err := enter(); err != nil {
		return err
	}
	err := f.result(f.cross(false, status, args))
	mpigate.Leave()
	return err
}

// ungated calls f from any thread. The caller sees to it that the library stays loaded.
func (f *function) ungated(args ...arg) error { return f.result(f.cross(true, nil, args)) }

// cross makes the one transition to C, and returns the function's code.
func (f *function) cross(anyThread bool, status *rawStatus, args []arg) int {
	if f.address == 0 {
		return codeMissing
	}
	pace.Call(pace.UnknownSize)
	frame := cFrame{function: cWord(f.address), any_thread: cByte(truth(anyThread))}
	// As *cChar the pointers are spared cgo's check, which costs as much as the
	// call, and would refuse an array that lies beside pointers in a struct.
	var p [maxPointers]*cChar
	n := 0
	for i, a := range args {
		frame.words[i] = cWord(a.word)
		if a.pointer != nil {
			frame.is_pointer |= 1 << i
			p[n] = (*cChar)(a.pointer)
			n++
		}
	}
	return int(cCall(&frame, status, &p))
}

// value calls a function of one integer whose result is no error code, and returns its whole word.
func (f *function) value(a arg) (uintptr, error) {
	if err := enter(); err != nil {
		return 0, err
	}
	defer mpigate.Leave()
	frame := cFrame{function: f.entry(), any_thread: 1}
	frame.words[0] = cWord(a.word)
	cCall(&frame, nil, new([maxPointers]*cChar))
	return uintptr(frame.words[0]), nil
}

func (f *function) result(code int) error {
	switch code {
	case 0:
		return nil
	case codeWrongThread:
		return errors.New("at ThreadFunneled only the goroutine that called Init may call; use a higher thread level")
	case codeShut:
		return ErrFinalized
	case codeMissing:
		return errors.New(library.path + " has no " + f.name + "; install a complete library of MPI 3.1 or later")
	}
	return describe(f.name, code)
}

func (f *function) entry() cWord { return cWord(f.address) }

var mpiStatusSetElements = declare("MPI_Status_set_elements")

// bind gives C what it calls by itself, once MPI is running.
func bind() error {
	// C does not ask whether these exist.
	for _, f := range []*function{
		mpiSend.blocking, mpiSend.started, mpiRecv.blocking, mpiReductions[reachAll].blocking, mpiGetElements,
		mpiRecv.started, mpiTest, mpiMprobe, mpiMrecv.blocking, mpiWait, mpiSendrecvReplace, mpiTypeSize,
	} {
		if f.address == 0 {
			return f.result(codeMissing)
		}
	}
	if isOpenMPI() {
		if err := boundReceives(); err != nil {
			return err
		}
	}
	cBind(cBinding{
		send: mpiSend.blocking.entry(), recv: mpiRecv.blocking.entry(), allreduce: mpiReductions[reachAll].blocking.entry(),
		get_elements: mpiGetElements.entry(), byte: cWord(typeByte.value), in_place: cWord(inPlace.value),
		size_field: cInt(sizeField()),
	})
	return nil
}

// sizeField finds where a status keeps a size below 2 GiB, or returns -1. The place
// is private to the library, so it is found by trial. Reading it spares a call.
func sizeField() int {
	const size = 0x7abcdef1
	var raw rawStatus
	if mpiStatusSetElements.ungated(ref(&raw), typeByte.arg(), word(size)) != nil {
		return -1
	}
	return slices.Index(raw.fields[:], size)
}
