package launch

import (
	"io"
	"time"

	"github.com/lockstep/lockstep/internal/nodelauncher"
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
}

func (c Config) internal() nodelauncher.Config {
	return nodelauncher.Config{
		ProcsPerNode: c.ProcsPerNode, Nodes: c.Nodes, NodeRank: c.NodeRank,
		MasterAddr: c.MasterAddr, MasterPort: c.MasterPort, InitMethod: c.InitMethod,
		MaxRestarts: c.MaxRestarts, Grace: c.Grace,
		Stdout: c.Stdout, Stderr: c.Stderr, TagOutput: c.TagOutput, LogDir: c.LogDir,
	}
}
