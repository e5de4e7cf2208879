package ports

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/settings/env"
)

const (
	// passes is how often the range is tried. Two processes that listen on a port at the
	// same moment can both be refused, and a child between fork and exec holds a closed one.
	passes = 4
	// longestPause bounds the random pause between passes.
	longestPause = 50 * time.Millisecond
)

// ErrExhausted is matched by the error of a range that has no free port.
var ErrExhausted = errors.New("no port is free")

// Listen listens on a free TCP port of host, or of all addresses if host is empty. The
// port is picked by listening on it, so processes that race never get the same one.
func Listen(host string) (net.Listener, error) {
	listen := func(port int) (net.Listener, error) {
		return net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	}
	value := env.Ports.Get()
	if value == "" {
		return listen(0)
	}
	setting := env.Ports.Entry(value)
	low, high, err := env.ParsePorts(value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	count := high - low + 1
	for range passes {
		start := rand.IntN(count) // so that ranks seldom try the same ports
		for i := range count {
			listener, err := listen(low + (start+i)%count)
			switch {
			case errors.Is(err, syscall.EACCES):
				return nil, fmt.Errorf("%s: %w; ports below 1024 need privileges", setting, err)
			case !errors.Is(err, syscall.EADDRINUSE):
				return listener, err
			}
		}
		time.Sleep(rand.N(longestPause))
	}
	return nil, fmt.Errorf("%w in %s; %s, so widen the range, or end what else uses it", ErrExhausted, setting, need())
}

// need says how many ports a job takes.
func need() string {
	const rule = "one for each of its ranks, and one for a launcher"
	if p, err := launched.Peek(); err == nil && p.Launcher != cluster.None && p.LocalSize > 0 {
		return fmt.Sprintf("this host needs %d ports: %s", p.LocalSize+1, rule)
	}
	return "a host needs ports for each job: " + rule
}

// Remedy says what to do about a firewall that may have stopped a connection.
func Remedy() string {
	if value := env.Ports.Get(); value != "" {
		return "allow TCP between the hosts on " + env.Ports.Entry(value) + ", and give all ranks that value"
	}
	return fmt.Sprintf("allow TCP between the hosts, on all ports or on a range that you name in %s", env.Ports)
}
