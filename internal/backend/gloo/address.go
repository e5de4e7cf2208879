//go:build gloo && cgo && linux

package gloo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/proc"
)

const interfaceVariable = "GLOO_SOCKET_IFNAME"

// listeningAddress returns where the members of a group are to reach this rank. Gloo's
// own choice, the address of the host's name, is 127.0.1.1 on many Debian machines.
func listeningAddress(oneNetwork bool, outward netip.Addr) (netip.Addr, error) {
	chosen, err := chosenAddress()
	switch {
	case chosen.IsLoopback() && !oneNetwork:
		return chosen, fmt.Errorf("%s names the loopback interface, which other hosts cannot reach; name another, or unset it", interfaceVariable)
	case chosen.IsValid() || err != nil:
		return chosen, err
	case oneNetwork:
		return netif.Loopback, nil
	case outward.IsValid():
		return outward, nil
	}
	own, _, err := netif.Pick(netif.Query{Running: true, LinkLocal: true})
	if len(own) == 0 {
		return netip.Addr{}, cmp.Or(err, errors.New("the group spans hosts, but this one has no network besides loopback"))
	}
	if len(own) == 1 {
		return own[0], nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	named, _ := netif.Lookup(ctx, proc.Hostname()) // a name need not resolve
	for _, addr := range own {
		if slices.Contains(named, addr) {
			return addr, nil
		}
	}
	return own[0], nil
}

// chosenAddress returns the address of the first interface that the user has named.
func chosenAddress() (netip.Addr, error) {
	value := os.Getenv(interfaceVariable)
	if value == "" {
		return netip.Addr{}, nil
	}
	name, _, _ := strings.Cut(value, ",")
	own, names, err := netif.Pick(netif.Query{Name: name, Running: true, LinkLocal: true})
	if !slices.Contains(names, name) {
		return netip.Addr{}, cmp.Or(err, fmt.Errorf("%s=%s names no interface that is up and has an address; set it to one of %s, or unset it",
			interfaceVariable, value, strings.Join(names, ", ")))
	}
	return own[0], nil
}
