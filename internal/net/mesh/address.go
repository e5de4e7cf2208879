package mesh

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// An Address says where a rank listens. It holds no pointers, so it can travel as
// bytes. The zero Address leads nowhere.
type Address struct {
	Port  uint16
	Count uint16
	Addrs [6][16]byte
}

func (a *Address) addrs() [][16]byte { return a.Addrs[:min(int(a.Count), len(a.Addrs))] }

// endpoints returns where the holder of own should dial. Another host may have some of
// its own addresses too, such as that of a bridge for containers. Those lead back here.
func (a *Address) endpoints(own *Address) (all []string) {
	addrs := slices.DeleteFunc(slices.Clone(a.addrs()), func(ip [16]byte) bool { return slices.Contains(own.addrs(), ip) })
	if len(addrs) == 0 {
		addrs = a.addrs()
	}
	for _, ip := range addrs {
		all = append(all, netip.AddrPortFrom(netip.AddrFrom16(ip).Unmap(), a.Port).String())
	}
	return all
}

// addresses returns those on which peers may reach this host. at is as for Listen.
func addresses(at netip.Addr) ([]netip.Addr, error) {
	name := env.SocketIfname.Get()
	if at.IsLoopback() || at.IsValid() && name == "" {
		return []netip.Addr{at}, nil
	}
	found, names, err := netif.Pick(netif.Query{Name: name})
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0 && name != "":
		return nil, fmt.Errorf("%s=%s names no interface that is up and has an address; this host has %s", env.SocketIfname, name, strings.Join(names, ", "))
	case len(found) == 0:
		return nil, fmt.Errorf("this host has no address that other hosts can reach; bring an interface up, or name one in %s", env.SocketIfname)
	}
	return found[:min(len(found), len(Address{}.Addrs))], nil
}
