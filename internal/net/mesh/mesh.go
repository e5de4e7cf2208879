package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/net/ports"
)

// A Service is what a connection is for.
type Service uint8

// The services.
const (
	Data    Service = iota // the data of package tcp
	Control                // who is alive, and at which call
	Status                 // questions of distrun status
	services
)

const (
	// handshakeLimit is how long an unauthenticated peer may hold a connection.
	handshakeLimit = time.Minute
	// headStart is how long one of a rank's addresses is tried before the next is too.
	headStart = 200 * time.Millisecond
)

// A Mesh is one rank's listener and its list of the others'. Any goroutine may use it.
type Mesh struct {
	rank     int
	token    Token
	own      Address
	listener net.Listener
	anyPort  bool // LOCKSTEP_PORTS does not apply

	open  context.Context // ends with Close
	close context.CancelFunc
	tasks sync.WaitGroup

	handlers [services]struct {
		ready chan struct{}
		serve func(rank int, conn net.Conn)
	}
	mu    sync.Mutex
	peers map[int]Address // the few that SetPeer gave
	all   Directory
	// routes holds, for the addresses of a host, the index of the endpoint that last led there.
	routes  map[[6][16]byte]int
	outward netip.Addr             // from which a connection has reached another host
	probes  map[[6][16]byte]*probe // by the same key
}

// Listen starts a rank's end. at is the address by which the peers reach this host.
// If that is not known it is zero, and the rank listens on all of them.
func Listen(rank int, token Token, at netip.Addr) (*Mesh, error) {
	addrs, err := addresses(at)
	if err != nil {
		return nil, err
	}
	host := ""
	if len(addrs) == 1 {
		host = addrs[0].String()
	}
	listener, err := ports.Listen(host)
	if err != nil {
		return nil, err
	}
	return start(rank, token, listener, addrs), nil
}

// Address returns what other ranks need to reach this one.
func (m *Mesh) Address() Address { return m.own }

// Outward returns an address of this host that is known to work between hosts: the one that
// reached the master, or else one that has reached a peer. It is zero if there is none.
func (m *Mesh) Outward() netip.Addr {
	if own := netip.AddrFrom16(m.own.Addrs[0]).Unmap(); m.own.Count == 1 && !own.IsLoopback() {
		return own
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.outward
}

// SetPeer records where a rank listens.
func (m *Mesh) SetPeer(rank int, c Address) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peers[rank] = c
}

// SetPeers records where all ranks listen.
func (m *Mesh) SetPeers(all Directory) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.all = all
}

// Handle has serve called, in a goroutine of its own, with each connection for s,
// also those that came earlier. serve owns the connection. Call it once a service.
func (m *Mesh) Handle(s Service, serve func(rank int, conn net.Conn)) {
	m.handlers[s].serve = serve
	close(m.handlers[s].ready)
}

func (m *Mesh) serve(conn net.Conn) {
	ctx, cancel := context.WithTimeout(m.open, handshakeLimit)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	g, err := m.token.respond(conn, m.rank)
	if err != nil || !keep() {
		_ = conn.Close()
		return
	}
	select {
	case <-m.handlers[g.Service].ready:
		go m.handlers[g.Service].serve(int(g.From), conn)
	case <-m.open.Done():
		_ = conn.Close()
	}
}

// An attempt is a connection that lacks only the last step of the handshake.
type attempt struct {
	conn   net.Conn
	proof  proof
	err    error
	index  int  // of its endpoint
	silent bool // the connection was taken, and then nothing was said
}

// Dial connects to a rank's service. ctx bounds only that. If the rank's host
// refuses, because nothing listens any more, the error matches syscall.ECONNREFUSED.
//
// A firewall refuses too, and so does another host to which one of the rank's addresses
// leads. So once an address has led to the host, only a refusal there counts. Before
// that any does, unless some address acts as that of a frozen rank would.
func (m *Mesh) Dial(ctx context.Context, rank int, s Service) (net.Conn, error) {
	address, route, proven := m.locate(rank)
	endpoints := address.endpoints(&m.own)
	if endpoints == nil {
		return nil, fmt.Errorf("rank %d has no address", rank)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempts := make(chan attempt)
	for turn := range endpoints {
		go func() {
			i := (route + turn) % len(endpoints)
			a := m.try(ctx, time.Duration(turn)*headStart, endpoints[i], hello{uint32(m.rank), uint32(rank), s, NewToken()})
			a.index = i
			attempts <- a
		}()
	}
	var conn net.Conn
	var failed []attempt
	for range endpoints {
		a := <-attempts
		if a.err == nil && conn == nil {
			_, a.err = a.conn.Write(a.proof[:])
			if a.err == nil {
				conn = a.conn
				cancel()
				m.mu.Lock()
				m.routes[address.Addrs] = a.index
				if address.Addrs != m.own.Addrs {
					m.outward = conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
				}
				m.mu.Unlock()
				continue
			}
		}
		failed = append(failed, a)
		if a.conn != nil {
			_ = a.conn.Close()
		}
		if proven && a.index == route && errors.Is(a.err, syscall.ECONNREFUSED) {
			cancel()
		}
	}
	if conn != nil {
		return conn, nil
	}
	frozen := slices.ContainsFunc(failed, func(a attempt) bool { return a.silent })
	var errs []error
	for _, a := range failed {
		if errors.Is(a.err, syscall.ECONNREFUSED) && (proven && a.index != route || !proven && frozen) {
			a.err = errors.New(a.err.Error())
		}
		errs = append(errs, a.err)
	}
	err := fmt.Errorf("cannot reach rank %d: %w", rank, errors.Join(errs...))
	if !proven && !m.anyPort && address.Addrs != m.own.Addrs { // nothing has ever reached that host
		err = fmt.Errorf("%w; if a firewall is in the way, %s", err, ports.Remedy())
	}
	return nil, err
}

// locate returns where a rank listens, and the endpoint that has led to its host, if one has.
func (m *Mesh) locate(rank int) (address Address, route int, proven bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	address, learned := m.peers[rank]
	if !learned {
		address = m.all.Of(rank)
	}
	route, proven = m.routes[address.Addrs]
	return address, route, proven
}

func (m *Mesh) try(ctx context.Context, delay time.Duration, endpoint string, g hello) (a attempt) {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return attempt{err: ctx.Err()}
	}
	a.conn, a.err = new(net.Dialer).DialContext(ctx, "tcp", endpoint)
	if a.err != nil {
		return a
	}
	conn := a.conn
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	a.proof, a.err = m.token.initiate(conn, g)
	if !keep() {
		a.err, a.silent = ctx.Err(), true
	}
	return a
}

// Close stops listening. Connections that were handed out stay open.
func (m *Mesh) Close() error {
	m.close()
	err := m.listener.Close()
	m.tasks.Wait()
	return err
}
