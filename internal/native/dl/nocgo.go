//go:build !cgo || !linux

package dl

import (
	"errors"
	"runtime"
)

// Check returns why this program can open no library.
func Check() error {
	if runtime.GOOS != "linux" {
		return errors.New("this program is built for " + runtime.GOOS + ", and Lockstep loads C libraries only on Linux; build it with GOOS=linux and run it there")
	}
	return errors.New("this program was built without cgo, so it cannot load C libraries; rebuild it with CGO_ENABLED=1 and a C compiler")
}

// A Library has no symbols here.
type Library struct{}

// Open returns the error of [Check].
func Open(string) (Library, error) { return Library{}, Check() }

// Symbol returns 0.
func (Library) Symbol(string) uintptr { return 0 }

// FileOf returns "".
func (Library) FileOf(string) string { return "" }

// Close does nothing.
func (Library) Close() error { return nil }
