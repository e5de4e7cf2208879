//go:build !gloo || !cgo || !linux

package gloo

import (
	"errors"
	"net/netip"

	"github.com/lockstep/lockstep/internal/backend"
)

var errAbsent = errors.New("this program was built without Gloo; install it (apt install libgloo-dev g++) and build with -tags gloo and CGO_ENABLED=1, for Linux")

// Probe says how to get Gloo.
func Probe() (detail string, err error) { return "", errAbsent }

// Open says how to get Gloo.
func Open(backend.Bootstrap, netip.Addr) (backend.Backend, error) { return nil, errAbsent }
