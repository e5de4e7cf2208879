package mesh

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// A probe tells a host that is gone from a process that is stopped, so it must be answered by
// the kernel alone. It holds a connection to a rank's listener that carries no data, and so
// never fills up, and lets TCP's keepalive ask. The rank need not even accept it.

const (
	probeEvery = time.Second
	// keepAlives is how many may go unanswered before the connection ends.
	keepAlives = 2
	// probeIdle is how long a probe outlives its last use.
	probeIdle = 5 * time.Second
)

type probe struct {
	endpoints []string
	silence   atomic.Int64 // a time.Duration
	idle      *time.Timer
}

// HostSilence returns for how long the kernel of a rank's host has not answered. It does not
// block: the first call starts to probe the host, and that goes on while calls keep coming.
func (m *Mesh) HostSilence(rank int) time.Duration {
	address, route, proven := m.locate(rank)
	endpoints := address.endpoints(&m.own)
	if endpoints == nil {
		return 0
	}
	if proven {
		endpoints = endpoints[route : route+1]
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.probes[address.Addrs]
	if p == nil || !p.idle.Stop() {
		ctx, cancel := context.WithCancel(m.open)
		p = &probe{endpoints: endpoints, idle: time.AfterFunc(probeIdle, cancel)}
		m.probes[address.Addrs] = p
		go p.run(ctx)
	}
	p.idle.Reset(probeIdle)
	return time.Duration(p.silence.Load())
}

// run counts silence in rounds, so a time in which this process did not run is not held
// against the host.
func (p *probe) run(ctx context.Context) {
	for ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, probeEvery)
		conn, answered := p.call(round)
		if answered {
			p.silence.Store(0)
		}
		if conn != nil && !hold(ctx, conn) {
			p.silence.Store(int64((1 + keepAlives) * probeEvery))
		}
		<-round.Done()
		cancel()
		if !answered {
			p.silence.Add(int64(probeEvery))
		}
	}
}

// call reports whether the host answers at any endpoint, and returns a connection if one was made.
func (p *probe) call(ctx context.Context) (conn net.Conn, answered bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ways := []func(context.Context, string) (net.Conn, error){dialIdle}
	if p.silence.Load() > 0 {
		ways = append(ways, sendDatagram)
	}
	attempts := make(chan attempt)
	for _, endpoint := range p.endpoints {
		for _, way := range ways {
			go func() {
				conn, err := way(ctx, endpoint)
				attempts <- attempt{conn: conn, err: err}
			}()
		}
	}
	for range len(p.endpoints) * len(ways) {
		a := <-attempts
		if a.err == nil || errors.Is(a.err, syscall.ECONNREFUSED) {
			answered = true
			cancel()
		}
		if conn == nil {
			conn = a.conn
		} else if a.conn != nil {
			_ = a.conn.Close() // nothing was sent on it
		}
	}
	return conn, answered
}

func dialIdle(ctx context.Context, endpoint string) (net.Conn, error) {
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: probeEvery, Interval: probeEvery, Count: keepAlives}}
	return dialer.DialContext(ctx, "tcp", endpoint)
}

// sendDatagram returns the host's refusal of a datagram, and no connection. A kernel ignores
// new connections once a stopped process has a full backlog of them, but it still refuses this.
func sendDatagram(ctx context.Context, endpoint string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "udp", endpoint)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write([]byte{0}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return nil, readAndClose(ctx, conn)
}

// hold returns when conn ends, and reports whether the other host has ended it.
func hold(ctx context.Context, conn net.Conn) (answered bool) {
	err := readAndClose(ctx, conn)
	return err == nil || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
}

func readAndClose(ctx context.Context, conn net.Conn) error {
	defer conn.Close() //nolint:errcheck // only the read tells anything
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err := conn.Read(make([]byte, 1))
	return err
}
