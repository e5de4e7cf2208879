package memcopy

import "golang.org/x/sys/cpu"

var available = cpu.X86.HasAVX2

// Both copy size bytes, a positive multiple of stride.

//go:noescape
func vector(dst, src *byte, size int)

//go:noescape
func stream(dst, src *byte, size int)

func fence()

//go:noescape
func prefetch(p *byte, size int)
