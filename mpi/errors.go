package mpi

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
)

// Causes to look for with [errors.Is]. Calls on files also give [fs.ErrNotExist],
// [fs.ErrExist] and [fs.ErrPermission].
var (
	ErrNotInitialized = errors.New("MPI is not running; call Init first")
	ErrFinalized      = errors.New("MPI has been finalized, and a process cannot use or start it again")
	ErrFreed          = errors.New("used after it was freed")
	ErrTruncated      = errors.New("the message is longer than the buffer; Probe tells its length")
)

// An Error is a failure that the MPI library reported.
type Error struct {
	Function string // such as "MPI_Recv"
	Code     int    // the library's own; libraries number their errors differently
	Text     string // from MPI_Error_string
	cause    error
}

func (e *Error) Error() string {
	if errors.Is(e.cause, ErrTruncated) {
		return fmt.Sprintf("%v (%s: %s)", e.cause, e.Function, e.Text)
	}
	return e.Function + ": " + e.Text
}

// Unwrap returns the cause that is the same for all libraries, if there is one.
func (e *Error) Unwrap() error { return e.cause }

var (
	mpiErrorString = declare("MPI_Error_string")
	mpiErrorClass  = declare("MPI_Error_class")
)

func describe(function string, code int) error {
	e := &Error{Function: function, Code: code, Text: fmt.Sprint("error ", code)}
	buf := make([]byte, maxText)
	var length, class int32
	if mpiErrorString.cross(true, nil, []arg{word(code), out(buf), ref(&length)}) == 0 {
		e.Text = goString(buf)
	}
	mpiErrorClass.cross(true, nil, []arg{word(code), ref(&class)})
	switch int(class) {
	case classTruncate.value:
		e.cause = ErrTruncated
	case classNoSuchFile.value:
		e.cause = fs.ErrNotExist
	case classFileExists.value:
		e.cause = fs.ErrExist
	case classAccess.value:
		e.cause = fs.ErrPermission
	}
	return e
}

func goString(buf []byte) string {
	s, _, _ := bytes.Cut(buf, []byte{0})
	return string(bytes.TrimSpace(s))
}

// fromLibrary tells a call that failed from one that was not let in.
func fromLibrary(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}

// named says in which exported call err, which may be nil, arose.
func named(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mpi: %s: %w", call, err)
}
