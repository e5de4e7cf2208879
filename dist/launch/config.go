package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A Config describes this node's part of a job. The zero Config is one rank.
type Config struct {
	ProcsPerNode int // the ranks to start here, 1 by default; nodes may differ
	Nodes        int // each runs a launcher; 1 by default
	NodeRank     int // this node's number, from 0

	// Several nodes meet at node 0's address: by default MASTER_ADDR or 127.0.0.1,
	// and MASTER_PORT or 2222. One node takes a free port on 127.0.0.1 by default.
	MasterAddr string
	MasterPort int
	// InitMethod is tcp://host:port or file:///path, in place of the two above. Its
	// variable is LOCKSTEP_INIT_METHOD.
	InitMethod string

	MaxRestarts int           // how often all ranks start again after a failure
	Grace       time.Duration // from SIGTERM to SIGKILL when a job is stopped; 5 s by default

	Stdout, Stderr io.Writer // take the ranks' output in whole lines; the process's own by default
	TagOutput      bool      // start each line with "[rank] "
	LogDir         string    // write each rank's output to rank-N.log there instead

	initTimeout time.Duration
	placed      bool // an option gives this process its rank
}

const (
	defaultPort  = 2222
	defaultGrace = 5 * time.Second
	maxRanks     = 1 << 20
	envMethod    = "env://"
)

// complete checks c, and fills in the defaults and what opts and the variables say.
func (c Config) complete(opts []dist.Option) (Config, error) {
	chosen, err := settings.Read(opts, settings.DefaultTimeout)
	if err != nil {
		return c, err
	}
	c.ProcsPerNode, c.Nodes, c.Grace = cmp.Or(c.ProcsPerNode, 1), cmp.Or(c.Nodes, 1), cmp.Or(c.Grace, defaultGrace)
	c.initTimeout, c.placed = chosen.InitTimeout, chosen.Placed()
	c.MasterAddr, c.MasterPort = cmp.Or(chosen.MasterAddr, c.MasterAddr), cmp.Or(chosen.MasterPort, c.MasterPort)
	c.InitMethod = strings.TrimSpace(cmp.Or(c.InitMethod, chosen.InitMethod))
	if strings.EqualFold(c.InitMethod, envMethod) {
		c.InitMethod = ""
	}
	c.Stdout, c.Stderr = cmp.Or[io.Writer](c.Stdout, os.Stdout), cmp.Or[io.Writer](c.Stderr, os.Stderr)
	switch {
	case c.ProcsPerNode < 0 || c.ProcsPerNode > maxRanks:
		return c, fmt.Errorf("the number of ranks per node is %d; give 1 to %d", c.ProcsPerNode, maxRanks)
	case c.Nodes < 0 || c.Nodes > maxRanks:
		return c, fmt.Errorf("the number of nodes is %d; give 1 to %d", c.Nodes, maxRanks)
	case c.NodeRank < 0 || c.NodeRank >= c.Nodes:
		return c, fmt.Errorf("the node rank is %d, and the number of nodes %d; node ranks run from 0 to %d", c.NodeRank, c.Nodes, c.Nodes-1)
	case c.MasterPort < 0 || c.MasterPort > 65535:
		return c, fmt.Errorf("the master port is %d; give 1 to 65535", c.MasterPort)
	case c.MaxRestarts < 0:
		return c, fmt.Errorf("the number of restarts is %d; give 0 or more", c.MaxRestarts)
	case c.Grace < 0:
		return c, fmt.Errorf("the grace period is %v; give a positive one, such as 30s", c.Grace)
	case c.InitMethod != "" && (c.MasterAddr != "" || c.MasterPort != 0):
		return c, fmt.Errorf("the init method %s already says where to meet; leave out either it or the master address and port", c.InitMethod)
	}
	if c.Nodes > 1 && c.InitMethod == "" {
		c.MasterAddr = cmp.Or(c.MasterAddr, variable("MASTER_ADDR"))
	}
	if _, _, err := net.SplitHostPort(c.MasterAddr); err == nil && !strings.Contains(c.MasterAddr, "/") {
		return c, fmt.Errorf("the master address %s holds a port; give that as the master port", c.MasterAddr)
	}
	master, err := cluster.Detect([]string{"MASTER_ADDR=" + c.MasterAddr}) // as the ranks will read it
	if err != nil {
		return c, fmt.Errorf("the master address %q is not a host name or an address; give one host, with no scheme", c.MasterAddr)
	}
	c.MasterAddr = master.MasterAddr
	if c.InitMethod != "" {
		return c, store.CheckURL(c.InitMethod)
	}
	if c.Nodes > 1 && c.MasterPort == 0 {
		text := cmp.Or(variable("MASTER_PORT"), strconv.Itoa(defaultPort))
		if c.MasterPort, err = strconv.Atoi(text); err != nil || c.MasterPort < 1 || c.MasterPort > 65535 {
			return c, errors.New("MASTER_PORT=" + text + " is no port; give 1 to 65535")
		}
	}
	return c, nil
}

func variable(name string) string { return env.Trim(os.Getenv(name)) }

// address returns where node 0 listens, if no init method says so.
func (c Config) address() string {
	return net.JoinHostPort(cmp.Or(c.MasterAddr, "127.0.0.1"), strconv.Itoa(c.MasterPort))
}
