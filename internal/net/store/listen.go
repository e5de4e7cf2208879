package store

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// Host starts the server for cfg's tcp:// URL, on the master's address alone. If
// the job may have several hosts and the master's name stands for loopback here, as
// Debian arranges, it also listens on the interface that reaches the others.
//
// With a token it listens on all addresses where the master's will not do: if that is not
// this host's, or is localhost. env.StoreListen overrides all this.
func Host(ctx context.Context, cfg Config) (*Server, error) {
	l, err := parseURL(cfg.URL)
	if err != nil {
		return nil, err
	}
	addrs, err := cfg.listenAddresses(ctx, l)
	if err != nil {
		return nil, err
	}
	var listener net.Listener
	for _, addr := range addrs { // clients try them all
		if listener, err = bind(ctx, addr, l.port); err == nil || errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	if chosen := env.StoreListen.In(cfg.Environ); chosen != "" && errors.Is(err, syscall.EADDRNOTAVAIL) {
		return nil, fmt.Errorf("%s is not an address of this host; give one that is, or 0.0.0.0 for all", env.StoreListen.Entry(chosen))
	}
	if errors.Is(err, syscall.EADDRNOTAVAIL) && cfg.mayListenWidely() {
		listener, err = bind(ctx, netip.IPv4Unspecified(), l.port)
	}
	if err != nil {
		return nil, explainListen(l.address(), err)
	}
	listeners := []net.Listener{listener}
	if cfg.ManyHosts && addrPort(listener.Addr()).Addr().IsLoopback() && !meansLoopback(l.host) {
		for _, addr := range outward(ctx, cfg, l.host) {
			more, err := bind(ctx, addr, l.port)
			if errors.Is(err, syscall.EADDRINUSE) {
				return nil, errors.Join(explainListen(l.address(), err), serve(listeners, "").Close())
			}
			if err == nil {
				listeners = append(listeners, more)
			}
		}
	}
	return serve(listeners, env.StoreToken.In(cfg.Environ)), nil
}

// listenAddresses returns those to try, the best first. Go takes 0.0.0.0 for IPv6 too.
func (cfg Config) listenAddresses(ctx context.Context, l location) ([]netip.Addr, error) {
	if chosen := env.StoreListen.In(cfg.Environ); chosen != "" {
		addr, err := netip.ParseAddr(strings.Trim(chosen, "[]"))
		if err != nil {
			return nil, fmt.Errorf("%s is not an IP address; give one of this host's, with no port, or 0.0.0.0 for all", env.StoreListen.Entry(chosen))
		}
		return []netip.Addr{addr}, nil
	}
	if cfg.namesLocalhost(l) && cfg.mayListenWidely() {
		return []netip.Addr{netip.IPv4Unspecified()}, nil
	}
	return cfg.resolve(ctx, l.host)
}

// resolve puts IPv4 first. It keeps trying, since a container's name is published only after
// it has started, and a name server may remember for 30 s that there was none.
func (cfg Config) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	var o obstacle
	defer cfg.waitingFor(func() string {
		return fmt.Sprintf("the address of %s (%v); check the master's name, unless it is yet to be published", host, &o)
	})()
	for retry := (backoff{last: 100 * time.Millisecond}); ; {
		addrs, err := netif.Lookup(ctx, host)
		if err == nil {
			return addrs, nil
		}
		if ctx.Err() == nil {
			o.note(err)
		}
		if err := retry.pause(ctx); err != nil {
			return nil, fmt.Errorf("cannot find the master's address (%v); check its name: %w", &o, err)
		}
	}
}

// bind tries for a moment, since a child between fork and exec may still hold the
// last session's listener.
func bind(ctx context.Context, addr netip.Addr, port uint16) (net.Listener, error) {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	for retry := (backoff{}); ; {
		listener, err := net.Listen("tcp", netip.AddrPortFrom(addr, port).String())
		if !errors.Is(err, syscall.EADDRINUSE) || retry.pause(ctx) != nil {
			return listener, err
		}
	}
}

func explainListen(address string, err error) error {
	host, port, _ := net.SplitHostPort(address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("port %s is in use, by another job or by a duplicate rank 0; end that, or choose another port: %w", port, err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%s is not this host; the master's address must be that of rank 0; if it forwards to this host, "+
			"as a Kubernetes Service does, %s: %w", host, listenRemedy, err)
	}
	return fmt.Errorf("cannot serve the store: %w", err)
}

// meansLoopback reports whether a host that resolves to loopback does so everywhere.
func meansLoopback(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || slices.ContainsFunc(strings.Split(strings.ToLower(host), "."), func(label string) bool {
		return slices.Contains([]string{"localhost", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback"}, label)
	})
}

// outward returns this host's addresses toward its peers: on the route to one that
// Slurm names, or else on the default route's interface, or else on any.
func outward(ctx context.Context, cfg Config, master string) []netip.Addr {
	hosts, _ := cluster.ExpandHostlist(cfg.getenv("SLURM_STEP_NODELIST")) // none outside Slurm
	if i := slices.IndexFunc(hosts, func(host string) bool { return host != master }); i >= 0 {
		if addr := netif.Toward(ctx, hosts[i]); addr.IsValid() && !addr.IsLoopback() {
			return []netip.Addr{addr}
		}
	}
	found, _, _ := netif.Pick(netif.Query{Name: netif.Default()}) // without any, peers report that nothing answers
	return slices.DeleteFunc(found, netip.Addr.IsLoopback)
}
