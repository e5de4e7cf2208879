package netif

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// Loopback is where to listen when all ranks have the same network stack.
var Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A Query selects addresses of the interfaces that are up.
type Query struct {
	Name      string // only this interface; without it, all addresses but loopback ones
	Running   bool   // only interfaces that have a carrier
	LinkLocal bool   // also 169.254.0.0/16
}

// Pick returns the addresses that q selects, the best first, and the names that q could have.
func Pick(q Query) (picked []netip.Addr, names []string, err error) {
	interfaces, err := net.Interfaces()
	// The loopback interface may have further addresses, such as a load balancer's or that
	// of WSL's resolver. They are usually the same on every host, so they come last.
	var onLoopback []netip.Addr
	for _, nic := range interfaces {
		addrs := q.addressesOf(nic)
		if len(addrs) > 0 {
			names = append(names, nic.Name)
		}
		switch {
		case q.Name != "" && q.Name != nic.Name:
		case nic.Flags&net.FlagLoopback != 0:
			onLoopback = append(onLoopback, addrs...)
		default:
			picked = append(picked, addrs...)
		}
	}
	picked = append(bestFirst(picked), bestFirst(onLoopback)...)
	if q.Name == "" {
		picked = slices.DeleteFunc(picked, netip.Addr.IsLoopback)
	}
	return picked, names, err
}

func (q Query) addressesOf(nic net.Interface) (usable []netip.Addr) {
	if nic.Flags&net.FlagUp == 0 || q.Running && nic.Flags&net.FlagRunning == 0 {
		return nil
	}
	addrs, _ := nic.Addrs() // an interface that has just gone has none
	for _, a := range addrs {
		prefix, err := netip.ParsePrefix(a.String())
		addr := prefix.Addr()
		if err == nil && (!addr.IsLinkLocalUnicast() || q.LinkLocal && addr.Is4()) {
			usable = append(usable, addr)
		}
	}
	return usable
}

// bestFirst sorts IPv4 before IPv6. Link-local addresses come last: on a server they tend
// to lead to its management controller.
func bestFirst(addrs []netip.Addr) []netip.Addr {
	cost := func(a netip.Addr) int {
		if a.IsLinkLocalUnicast() {
			return 128 + a.BitLen()
		}
		return a.BitLen()
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return cost(a) - cost(b) })
	return addrs
}

// Lookup returns the addresses of a host's name, the best first.
func Lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return bestFirst(addrs), err
}

// Toward returns this host's address on the route to another, or zero if there is no route.
func Toward(ctx context.Context, host string) netip.Addr {
	// Connecting a UDP socket looks up the route and sends nothing.
	conn, err := new(net.Dialer).DialContext(ctx, "udp", net.JoinHostPort(host, "9"))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close() //nolint:errcheck // nothing was sent
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

// Choice returns the name of the interface that has addr, for a library that picks among
// interfaces by name. It is empty if there is nothing else to pick.
func Choice(addr netip.Addr) (name string) {
	interfaces, _ := net.Interfaces() // then there is none
	usable := 0
	for _, nic := range interfaces {
		addrs := Query{LinkLocal: true}.addressesOf(nic)
		if len(addrs) > 0 && nic.Flags&net.FlagLoopback == 0 {
			usable++
		}
		if slices.Contains(addrs, addr) {
			name = nic.Name
		}
	}
	if usable < 2 {
		return ""
	}
	return name
}

// Default returns the name of the best default route's interface, or "" if there is none.
func Default() string {
	const name, destination, mask = 0, 1, 7
	routes, _ := os.ReadFile("/proc/net/route") // it lists the best first
	for line := range strings.Lines(string(routes)) {
		f := strings.Fields(line)
		if len(f) > mask && f[destination] == "00000000" && f[mask] == "00000000" && f[name] != "*" {
			return f[name]
		}
	}
	return ""
}
