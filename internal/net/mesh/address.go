package mesh

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// interfaceVariable names the network interface to listen on.
const interfaceVariable = "LOCKSTEP_SOCKET_IFNAME"

// A Address says where a rank listens. It holds no pointers, so it can travel as
// bytes. The zero Address leads nowhere.
type Address struct {
	Port  uint16
	Count uint16
	Addrs [6][16]byte
}

func (c *Address) addrs() [][16]byte { return c.Addrs[:min(int(c.Count), len(c.Addrs))] }

// endpoints returns where the holder of own should dial. Another host may have some of
// its own addresses too, such as that of a bridge for containers. Those lead back here.
func (c *Address) endpoints(own *Address) (all []string) {
	addrs := slices.DeleteFunc(slices.Clone(c.addrs()), func(a [16]byte) bool { return slices.Contains(own.addrs(), a) })
	if len(addrs) == 0 {
		addrs = c.addrs()
	}
	for _, a := range addrs {
		all = append(all, netip.AddrPortFrom(netip.AddrFrom16(a).Unmap(), c.Port).String())
	}
	return all
}

// Loopback is where to listen when all ranks have the same network stack.
var Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// addresses returns those on which peers may reach this host. at is as for Listen.
func addresses(at netip.Addr) ([]netip.Addr, error) {
	name := strings.TrimSpace(os.Getenv(interfaceVariable))
	if at.IsLoopback() || at.IsValid() && name == "" {
		return []netip.Addr{at}, nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var found []netip.Addr
	var names []string
	for _, i := range interfaces {
		if i.Flags&net.FlagUp == 0 {
			continue
		}
		names = append(names, i.Name)
		addrs, _ := i.Addrs() // an interface that has just gone has none
		for _, a := range addrs {
			prefix, err := netip.ParsePrefix(a.String())
			if err == nil && (i.Name == name && !prefix.Addr().IsLinkLocalUnicast() || name == "" && prefix.Addr().IsGlobalUnicast()) {
				found = append(found, prefix.Addr())
			}
		}
	}
	switch {
	case found == nil && name != "":
		return nil, fmt.Errorf("%s=%s names no interface that is up and has an address; this host has %s", interfaceVariable, name, strings.Join(names, ", "))
	case found == nil:
		return nil, fmt.Errorf("this host has no address that other hosts can reach; bring an interface up, or name one in %s", interfaceVariable)
	}
	slices.SortStableFunc(found, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return found[:min(len(found), len(Address{}.Addrs))], nil
}
