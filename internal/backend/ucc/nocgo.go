//go:build !cgo || !linux

package ucc

import (
	"net/netip"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/native/dl"
)

// Probe says how to rebuild.
func Probe() (detail string, err error) { return "", dl.Check() }

// Open says how to rebuild.
func Open(backend.Bootstrap, netip.Addr) (backend.Backend, error) { return nil, dl.Check() }
