//go:build !linux

package status

import (
	"errors"
	"net"
)

// Only Linux has the abstract namespace. Elsewhere the name would make a file.
func listenAbstract(string) (net.Listener, error) { return nil, errors.ErrUnsupported }
