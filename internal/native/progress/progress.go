package progress

import "sync/atomic"

// A Source is a library that needs calls to advance.
type Source interface {
	// Outstanding reports cheaply whether the program has unfinished requests.
	Outstanding() bool
	// Advance lets the library work, without blocking. Any goroutine may call it
	// at any time; where that is not safe it does nothing.
	Advance()
}

var source atomic.Pointer[Source]

// Polled counts the requests of dist's own MPI backend. They are not the program's: their
// waiter polls them, as often as it sees fit.
var Polled atomic.Int64

// Register makes s the library that Advance drives.
func Register(s Source) { source.Store(&s) }

// Outstanding reports whether a waiter should call Advance often.
func Outstanding() bool {
	s := source.Load()
	return s != nil && (*s).Outstanding()
}

// Advance lets the registered library work, if there is one.
func Advance() {
	if s := source.Load(); s != nil {
		(*s).Advance()
	}
}
