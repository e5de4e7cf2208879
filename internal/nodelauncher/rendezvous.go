package nodelauncher

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/net/ports"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// The launchers meet at a store as ranks would. Each publishes its nodeInfo; node 0 answers
// with its listenerInfo, and sends each node that connects there its assignment.
// Node 0 also hosts the store at which the ranks meet, for the whole life of the job.

// keyPrefix carries the version of these records, and of the reports.
const keyPrefix = "launch/1/"

const nodeInfoKey, listenerKey = "profile/", "invitation"

type nodeInfo struct {
	Host    string
	Procs   int
	Network proc.ID
}

type listenerInfo struct {
	Token   mesh.Token
	Address mesh.Address `json:"Card"` // the name that released launchers use
}

type assignment struct {
	Place launcher.Place
	Hosts []string
}

// meet returns once the launchers of all nodes are in touch.
func meet(ctx context.Context, cfg Config, waiting *wait) (*nodes, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, cfg.InitTimeout,
		fmt.Errorf("%w after %v; if nodes are slow to start, raise %s", context.DeadlineExceeded, cfg.InitTimeout, env.InitTimeout))
	defer cancel()
	n := &nodes{
		place: launcher.Place{
			Count: cfg.ProcsPerNode, Size: cfg.ProcsPerNode, Node: cfg.NodeRank, Nodes: cfg.Nodes,
			RunID: cmp.Or(cfg.RunID, rand.Text()), MaxRestarts: cfg.MaxRestarts,
		},
		hosts: []string{proc.Hostname()}, reports: make(chan report, 3*cfg.Nodes), closed: make(chan struct{}),
		waiting: waiting,
	}
	err := n.meet(ctx, cfg)
	if err == nil && n.place.Size > maxRanks {
		err = &launcher.SettingError{Err: fmt.Errorf("the nodes have %d ranks together, and the most that a job can have is %d", n.place.Size, maxRanks)}
	}
	if err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *nodes) meet(ctx context.Context, cfg Config) error {
	at := store.Config{
		URL: cmp.Or(cfg.InitMethod, "tcp://"+cfg.address()), Rank: cfg.NodeRank, Size: cfg.Nodes, ManyHosts: cfg.Nodes > 1,
		Environ: slices.Concat([]string{"TORCHELASTIC_USE_AGENT_STORE=True", "TORCHELASTIC_RUN_ID=launchers", "MASTER_PORT="}, os.Environ()),
	}
	scheme, address, _ := strings.Cut(at.URL, "://")
	inFile := strings.EqualFold(scheme, "file")
	n.waiting.set("the address of %s; is the name right?", at.URL)
	var server *store.Server
	var err error
	switch {
	case cfg.Nodes == 1 && (inFile || cfg.InitMethod == "" && cfg.MasterPort == 0):
		return n.hostStore(cfg.address())
	case cfg.Election != nil && inFile:
		var release func()
		if cfg.NodeRank, release, err = claimNumber(address, cfg.Nodes); err == nil {
			defer release()
		}
	case cfg.Election != nil:
		cfg.NodeRank, server, err = n.elect(ctx, cfg, at)
	case cfg.NodeRank == 0 && !inFile:
		server, err = store.Host(ctx, at)
	}
	if err != nil {
		return err
	}
	at.Rank, n.place.Node = cfg.NodeRank, cfg.NodeRank
	if server != nil {
		n.closers = append(n.closers, server)
		n.place.MasterAddr, _, _ = net.SplitHostPort(address) // Host has checked it
		n.place.MasterPort = int(server.Addr().Port())
	}
	if cfg.Nodes == 1 {
		return nil
	}

	n.waiting.set("%s", describeMeeting(cfg, at.URL))
	session, err := store.Join(ctx, at)
	if missing, ok := errors.AsType[*store.MissingError](err); ok {
		return fmt.Errorf("%s never came to %s: %w", nameNodes(missing.Ranks), at.URL, missing.Unwrap())
	} else if err != nil {
		return fmt.Errorf("the nodes could not meet (a rank here is a node rank, and the world size the number of nodes): %w", err)
	}
	n.waiting.set("the nodes to connect, which have met at %s; if a firewall is in the way, %s", at.URL, ports.Remedy())
	mine := nodeInfo{proc.Hostname(), cfg.ProcsPerNode, proc.Identify().Network}
	if cfg.NodeRank == 0 {
		err = n.lead(ctx, session, mine, cfg.Election != nil)
	} else if err = n.follow(ctx, session, mine); err == nil && !inFile {
		n.place.MasterAddr, _, _ = net.SplitHostPort(address) // the name that has worked from here
	}
	if err = errors.Join(err, session.Close()); err != nil {
		return fmt.Errorf("the nodes met at %s, but did not connect: %w", at.URL, err)
	}
	return nil
}

// hostStore holds a free port from now on, so no other job can take it.
func (n *nodes) hostStore(address string) error {
	server, err := store.Listen(address, env.StoreToken.Get())
	if err != nil {
		return err
	}
	n.closers = append(n.closers, server)
	n.place.MasterAddr, n.place.MasterPort = server.Addr().Addr().String(), int(server.Addr().Port())
	return nil
}

// lead is node 0's part. With byName, the other nodes are numbered anew by their hosts' names.
func (n *nodes) lead(ctx context.Context, session *store.Session, mine nodeInfo, byName bool) error {
	infos, at := []nodeInfo{mine}, netif.Loopback
	for node := 1; node < n.place.Nodes; node++ {
		p, err := get[nodeInfo](ctx, session, fmt.Sprint(nodeInfoKey, node))
		if err != nil {
			return err
		}
		if p.Network != mine.Network {
			at = session.LocalAddr()
		}
		infos, n.hosts, n.place.Size = append(infos, p), append(n.hosts, p.Host), n.place.Size+p.Procs
	}
	conns, err := n.accept(ctx, session, at)
	if err != nil {
		return err
	}
	if byName {
		sortByHost(infos[1:], conns[1:], n.hosts[1:])
	}
	if n.place.MasterPort == 0 { // they met in a file
		reached := netif.Loopback
		for _, conn := range conns[1:] {
			if addr := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(); !addr.IsLoopback() {
				reached = addr
			}
		}
		if err := n.hostStore(netip.AddrPortFrom(reached, 0).String()); err != nil {
			return err
		}
	}
	w := assignment{n.place, n.hosts}
	for node := 1; node < n.place.Nodes; node++ {
		w.Place.Node, w.Place.First, w.Place.Count = node, w.Place.First+w.Place.Count, infos[node].Procs
		if err := json.NewEncoder(conns[node]).Encode(w); err != nil {
			return err
		}
	}
	n.peers = conns[1:]
	for i, conn := range n.peers {
		limitSilence(conn)
		go n.listen(i+1, json.NewDecoder(conn))
	}
	return nil
}

// sortByHost puts three lists about the same nodes in the order of their hosts' names.
func sortByHost(infos []nodeInfo, conns []net.Conn, hosts []string) {
	of := map[net.Conn]nodeInfo{}
	for i, conn := range conns {
		of[conn] = infos[i]
	}
	slices.SortStableFunc(conns, func(a, b net.Conn) int { return strings.Compare(of[a].Host, of[b].Host) })
	for i, conn := range conns {
		infos[i], hosts[i] = of[conn], of[conn].Host
	}
}

// accept returns a connection from each other node, at that node's index.
func (n *nodes) accept(ctx context.Context, session *store.Session, at netip.Addr) ([]net.Conn, error) {
	token := mesh.NewToken()
	m, err := mesh.Listen(0, token, at)
	if err != nil {
		return nil, err
	}
	defer m.Close() //nolint:errcheck // the connections stay open
	type arrival struct {
		node int
		conn net.Conn
	}
	arrivals := make(chan arrival, n.place.Nodes)
	m.Handle(mesh.Control, func(node int, conn net.Conn) { arrivals <- arrival{node, conn} })
	if err := set(ctx, session, listenerKey, listenerInfo{token, m.Address()}); err != nil {
		return nil, err
	}
	conns := make([]net.Conn, n.place.Nodes)
	for slices.Contains(conns[1:], nil) {
		select {
		case a := <-arrivals:
			n.closers = append(n.closers, a.conn)
			if a.node < len(conns) {
				conns[a.node] = a.conn
			}
		case <-ctx.Done():
			return nil, fmt.Errorf("node %d is missing: %w; if a firewall is in the way, %s", 1+slices.Index(conns[1:], nil), context.Cause(ctx), ports.Remedy())
		}
	}
	return conns, nil
}

// follow is the part of the other nodes.
func (n *nodes) follow(ctx context.Context, session *store.Session, mine nodeInfo) error {
	if err := set(ctx, session, fmt.Sprint(nodeInfoKey, n.place.Node), mine); err != nil {
		return err
	}
	listener, err := get[listenerInfo](ctx, session, listenerKey)
	if err != nil {
		return err
	}
	m, err := mesh.Listen(n.place.Node, listener.Token, netif.Loopback)
	if err != nil {
		return err
	}
	defer m.Close() //nolint:errcheck // it only dials
	m.SetPeer(0, listener.Address)
	conn, err := m.Dial(ctx, 0, mesh.Control)
	if err != nil {
		return err
	}
	n.peers, n.closers = []net.Conn{conn}, append(n.closers, conn)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var w assignment
	decoder := json.NewDecoder(conn)
	if err := decoder.Decode(&w); err != nil {
		return fmt.Errorf("node 0 gave no answer: %w", cmp.Or(context.Cause(ctx), err))
	}
	n.place, n.hosts = w.Place, w.Hosts
	limitSilence(conn)
	go n.listen(0, decoder)
	return nil
}

func set[T nodeInfo | listenerInfo](ctx context.Context, session *store.Session, key string, record T) error {
	text, _ := json.Marshal(record) // these types cannot fail
	return session.Set(ctx, keyPrefix+key, text)
}

func get[T nodeInfo | listenerInfo](ctx context.Context, session *store.Session, key string) (record T, err error) {
	text, err := session.Get(ctx, keyPrefix+key)
	if err == nil {
		err = json.Unmarshal(text, &record)
	}
	return record, err
}
