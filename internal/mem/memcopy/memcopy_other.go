//go:build !amd64

package memcopy

// On arm64 Go's copy is a vector loop already, and Arm's cores stop filling the
// cache by themselves when they see whole lines written in a row.
const available = false

func vector(_, _ *byte, _ int) { panic("memcopy: not available") }
func stream(_, _ *byte, _ int) { panic("memcopy: not available") }
func prefetch(*byte, int)      {}
func fence()                   {}
