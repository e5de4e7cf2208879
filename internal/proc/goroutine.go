package proc

import (
	"runtime"
	"strings"
)

// GoroutineID returns the number of the calling goroutine, which no other ever has.
func GoroutineID() string {
	var buf [64]byte
	trace := string(buf[:runtime.Stack(buf[:], false)]) // "goroutine 7 [running]:"
	id, _, _ := strings.Cut(strings.TrimPrefix(trace, "goroutine "), " ")
	return id
}
