//go:build !cgo || !linux

package mpi

// These are the names of cgo.go, so that the rest of the package compiles. No library
// can be loaded in this build, so no function is called and no value reaches C.

type (
	cChar = byte
	cByte = uint8
	cInt  = int32
	cWord = uint64

	cFrame struct {
		function   cWord
		words      [13]cWord
		is_pointer uint16 //nolint:revive // as in C
		any_thread cByte  //nolint:revive // as in C
	}
	cBinding struct {
		send, recv, allreduce, get_elements, byte, in_place cWord //nolint:revive // as in C
		size_field                                          cInt  //nolint:revive // as in C
	}
	cBounds struct {
		irecv, mprobe, mrecv, isend, test, wait, replace, pack, type_size, get_elements, byte, gapped cWord //nolint:revive // as in C
		truncated                                                                                     cInt
	}
	rawStatus struct {
		fields [8]int32
		bytes  int64
	}
)

const (
	codeWrongThread, codeShut, codeMissing            = -1, -2, -3
	maxPointers, shortBytes, gappedCount, bounceBytes = 9, 1, 1, 1
)

var (
	cCall                  func(*cFrame, *rawStatus, *[maxPointers]*cChar) cInt
	cSend                  func(data *cChar, comm cWord, bytes, dest, tag cInt, code *cInt)
	cRecv                  func(buf *cChar, comm cWord, bytes *cInt, source, tag cInt, code *cInt)
	cAllreduce             func(src, dst *cChar, datatype, op, comm cWord, count cInt, code *cInt)
	cBind                  func(cBinding)
	cSetBounds             func(cBounds)
	directBusy, shutDirect func() bool
	funnel                 func()
	boundedFunctions       func() (recv, sendrecv, replace uintptr)
)
