package proc

import "runtime"

// Panicking reports whether the caller runs, however deep, in a call that a panic deferred to.
func Panicking() bool {
	stack := make([]uintptr, 256)
	frames := runtime.CallersFrames(stack[:runtime.Callers(0, stack)])
	for {
		frame, more := frames.Next()
		if frame.Function == "runtime.gopanic" {
			return true
		}
		if !more {
			return false
		}
	}
}
