package nodelauncher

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

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A Config describes this node's part of a job.
type Config struct {
	// These are as in launch.Config.
	ProcsPerNode, Nodes, NodeRank int
	MasterAddr                    string
	MasterPort                    int
	InitMethod                    string
	MaxRestarts                   int
	Grace                         time.Duration
	Stdout, Stderr                io.Writer
	TagOutput                     bool
	LogDir                        string

	InitTimeout time.Duration // bounds the wait for the other nodes
	Dir         string        // the ranks' working directory
	Env         []string      // for the ranks, beside their places

	// These are for torchrun's flags.
	Election         *Election // if set, NodeRank is ignored
	Range            *Range    // likewise
	LocalAddr        string    // where the other nodes reach this one, if its members may change
	RunID            string    // random by default
	Role             string
	Logs             *launcher.Logs
	Signals          []os.Signal // are passed on, beside the usual ones
	VirtualLocalRank bool        // each rank sees one GPU, and has LOCAL_RANK=0
	Notes            []string    // about flags with no effect; node 0 prints them
}

const (
	defaultPort  = 2222
	defaultGrace = 5 * time.Second
	maxRanks     = control.MaxRanks
	envMethod    = "env://"
)

// Complete checks c, and fills in the defaults and what was chosen by options and variables.
func (c Config) Complete(chosen settings.Settings) (Config, error) {
	c.ProcsPerNode, c.Nodes, c.Grace = cmp.Or(c.ProcsPerNode, 1), cmp.Or(c.Nodes, 1), cmp.Or(c.Grace, defaultGrace)
	c.Role = cmp.Or(c.Role, "default")
	c.InitTimeout = cmp.Or(c.InitTimeout, chosen.InitTimeout)
	c.MasterAddr, c.MasterPort = cmp.Or(chosen.MasterAddr, c.MasterAddr), cmp.Or(chosen.MasterPort, c.MasterPort)
	c.InitMethod = strings.TrimSpace(cmp.Or(c.InitMethod, chosen.InitMethod))
	if strings.EqualFold(c.InitMethod, envMethod) {
		c.InitMethod = ""
	}
	c.Stdout, c.Stderr = cmp.Or[io.Writer](c.Stdout, os.Stdout), cmp.Or[io.Writer](c.Stderr, os.Stderr)
	switch {
	case c.ProcsPerNode < 0 || c.ProcsPerNode > maxRanks:
		return c, fmt.Errorf("the number of ranks per node is %d; give 1 to %d, the most that a job can have", c.ProcsPerNode, maxRanks)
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
	if err := c.checkDevices(); err != nil {
		return c, err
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
