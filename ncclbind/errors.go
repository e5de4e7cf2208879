package ncclbind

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
func ncclError(call string, status cInt) error {
	switch {
	case status == ncclSuccess, status == ncclInProgress:
		return nil
	case status < 0:
		return bridgeError(call, status)
	}
	text := goString(cNCCLErrorString(status))
	// NCCL keeps one message for the whole process, which may be about another call.
	if last := strings.TrimSpace(goString(cNCCLLastError())); last != "" {
		text += "; NCCL's last message: " + last
	}
	return &Error{call, int(status), text}
}

func cudaError(call string, status cInt) error {
	switch {
	case status == cudaSuccess:
		return nil
	case status < 0:
		return bridgeError(call, status)
	}
	var text *cChar
	if cuGetErrorString(0, status, &text) != cudaSuccess {
		return &Error{call, int(status), "unknown error"}
	}
	return &Error{call, int(status), goString(text)}
}

// cudaDone is cudaError for a query.
func cudaDone(call string, status cInt) (bool, error) {
	if status == cudaErrorNotReady {
		return false, nil
	}
	return status == cudaSuccess, cudaError(call, status)
}

func bridgeError(call string, status cInt) error {
	switch status {
	case statusMissing:
		return fmt.Errorf("ncclbind: NCCL %s lacks %s; install a later one: %w", versionText(ncclVersion), call, errors.ErrUnsupported)
	case statusInGroup:
		return fmt.Errorf("ncclbind: %s was called inside a group, which may hold only the collectives and messages of its own Comm", call)
	}
	return fmt.Errorf("ncclbind: %s: the device's context cannot be made current; another library may have reset the device", call)
}

func errClosed(what string) error {
	return fmt.Errorf("ncclbind: the %s is nil, or was already released", what)
}
