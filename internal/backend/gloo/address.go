//go:build gloo

package gloo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/proc"
)

const interfaceVariable = "GLOO_SOCKET_IFNAME"

// listeningAddress returns where the members of a group are to reach this rank. Gloo's
// own choice, the address of the host's name, is 127.0.1.1 on many Debian machines.
func listeningAddress(oneNetwork bool) (netip.Addr, error) {
	if chosen, err := chosenAddress(); chosen.IsLoopback() && !oneNetwork {
		return chosen, fmt.Errorf("%s names the loopback interface, which other hosts cannot reach; name another, or unset it", interfaceVariable)
	} else if chosen.IsValid() || err != nil {
		return chosen, err
	}
	if oneNetwork {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return netip.Addr{}, err
	}
	// The loopback interface may have further addresses, such as a load balancer's or that
	// of WSL's resolver. They are usually the same on every host.
	var outer, inner []net.Interface
	for _, candidate := range interfaces {
		if candidate.Flags&net.FlagLoopback == 0 {
			outer = append(outer, candidate)
		} else {
			inner = append(inner, candidate)
		}
	}
	own := slices.DeleteFunc(append(addressesOf(outer...), addressesOf(inner...)...), netip.Addr.IsLoopback)
	if len(own) == 0 {
		return netip.Addr{}, errors.New("the group spans hosts, but this one has no network besides loopback")
	}
	if len(own) > 1 {
		named := hostAddresses()
		if i := slices.IndexFunc(own, func(a netip.Addr) bool { return slices.Contains(named, a) }); i >= 0 {
			return own[i], nil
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
	interfaces, err := net.Interfaces()
	if err != nil {
		return netip.Addr{}, err
	}
	name, _, _ := strings.Cut(value, ",")
	var usable []string
	for _, candidate := range interfaces {
		if addresses := addressesOf(candidate); len(addresses) > 0 {
			if candidate.Name == name {
				return addresses[0], nil
			}
			usable = append(usable, candidate.Name)
		}
	}
	return netip.Addr{}, fmt.Errorf("%s=%s names no interface that is up and has an address; set it to one of %s, or unset it",
		interfaceVariable, value, strings.Join(usable, ", "))
}

// addressesOf returns the addresses that can be listened on, those of IPv4 first. Link-local
// ones come last: on a server they tend to lead to its management controller.
func addressesOf(interfaces ...net.Interface) []netip.Addr {
	var v4, v6, linkLocal []netip.Addr
	for _, candidate := range interfaces {
		addresses, err := candidate.Addrs()
		if err != nil || candidate.Flags&net.FlagRunning == 0 {
			continue
		}
		for _, address := range addresses {
			switch prefix, err := netip.ParsePrefix(address.String()); {
			case err != nil:
			case prefix.Addr().Is4() && prefix.Addr().IsLinkLocalUnicast():
				linkLocal = append(linkLocal, prefix.Addr())
			case prefix.Addr().Is4():
				v4 = append(v4, prefix.Addr())
			case !prefix.Addr().IsLinkLocalUnicast():
				v6 = append(v6, prefix.Addr())
			}
		}
	}
	return slices.Concat(v4, v6, linkLocal)
}

// hostAddresses returns what this host's name resolves to, if anything.
func hostAddresses() []netip.Addr {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", proc.Hostname())
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses
}
