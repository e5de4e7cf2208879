//go:build !cgo || !linux

package signals

// Keep runs body. No C library can be loaded to change a handler.
func Keep(body func() error) error { return body() }
