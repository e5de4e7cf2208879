package ncclbind

// #include "bridge.h"
import "C"

import (
	"errors"
	"fmt"
	"strings"
)

// The causes that no retry will cure. Find them with errors.Is.
var (
	ErrNoLibrary = errors.New("there is no usable NCCL library")
	ErrNoDriver  = errors.New("there is no CUDA driver")
	ErrNoDevice  = errors.New("there is no CUDA device")
)

// An Error is a failure that NCCL or the CUDA driver reported.
type Error struct {
	Call string // the C function, such as "ncclAllReduce" or "cuMemAlloc"
	Code int    // its ncclResult_t or CUresult
	text string
}

func (e *Error) Error() string {
	return fmt.Sprintf("ncclbind: %s: %s (code %d)", e.Call, e.text, e.Code)
}

// ncclError returns nil also for a call that is still in progress.
func ncclError(call string, status C.int) error {
	switch {
	case status == C.ncclSuccess, status == C.ncclInProgress:
		return nil
	case status < 0:
		return bridgeError(call, status)
	}
	text := C.GoString(C.nccl_error_string(status))
	// NCCL keeps one message for the whole process, which may be about another call.
	if last := strings.TrimSpace(C.GoString(C.nccl_last_error())); last != "" {
		text += "; NCCL's last message: " + last
	}
	return &Error{call, int(status), text}
}

func cudaError(call string, status C.int) error {
	switch {
	case status == C.CUDA_SUCCESS:
		return nil
	case status < 0:
		return bridgeError(call, status)
	}
	var text *C.char
	if C.call_cuGetErrorString(0, status, &text) != C.CUDA_SUCCESS {
		return &Error{call, int(status), "unknown error"}
	}
	return &Error{call, int(status), C.GoString(text)}
}

// cudaDone is cudaError for a query.
func cudaDone(call string, status C.int) (bool, error) {
	if status == C.CUDA_ERROR_NOT_READY {
		return false, nil
	}
	return status == C.CUDA_SUCCESS, cudaError(call, status)
}

func bridgeError(call string, status C.int) error {
	switch status {
	case C.MISSING:
		return fmt.Errorf("ncclbind: NCCL %s lacks %s; install a later one: %w", versionText(ncclVersion), call, errors.ErrUnsupported)
	case C.IN_GROUP:
		return fmt.Errorf("ncclbind: %s was called inside a group, which may hold only the collectives and messages of its own Comm", call)
	}
	return fmt.Errorf("ncclbind: %s: the device's context cannot be made current; another library may have reset the device", call)
}

func errClosed(what string) error {
	return fmt.Errorf("ncclbind: the %s is nil, or was already released", what)
}
