package store

import (
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/settings/env"
)

const maxSize = 1 << 24

// A Config tells a rank where to meet the others.
type Config struct {
	URL        string // tcp://host:port or file:///path
	Rank, Size int
	ManyHosts  bool     // the launcher says, or may mean, several hosts
	Environ    []string // for the token, and for what torchrun and Slurm say

	// Protocol is what the ranks speak once they have met. All must give the same. It is 0 for launchers.
	Protocol int
	// Notice, unless nil, is told what a wait that has become long is for, and its likely cause.
	Notice func(what string)
}

func (cfg Config) getenv(key string) string {
	for _, entry := range cfg.Environ {
		if k, value, _ := strings.Cut(entry, "="); k == key {
			return env.Trim(value)
		}
	}
	return ""
}

// agentServes reports whether torchrun or distrun already serves the store at l.
func (cfg Config) agentServes(l location) bool {
	port, err := strconv.Atoi(cfg.getenv("MASTER_PORT"))
	serves, _ := strconv.ParseBool(cfg.getenv("TORCHELASTIC_USE_AGENT_STORE"))
	return serves && (err != nil || port == int(l.port))
}

// prefix sets apart the keys of each job, on a store that outlives it. Each attempt of the job
// opens a rendezvous of its own under it. The count of restarts would not do: each of
// torchrun's agents keeps its own. The final 0 is where released builds put that count.
func (cfg Config) prefix(l location) string {
	const version = "lockstep/1/"
	if l.path != "" || !cfg.agentServes(l) {
		return version
	}
	return version + cfg.getenv("TORCHELASTIC_RUN_ID") + "/0/"
}

// mayListenWidely reports whether the user has allowed other addresses than the master's.
func (cfg Config) mayListenWidely() bool {
	return env.StoreToken.In(cfg.Environ) != "" || env.StoreListen.In(cfg.Environ) != ""
}

// namesLocalhost reports whether the master is localhost in a job that may have several hosts.
// Kubeflow gives that to rank 0, and the name of its Service to the others.
func (cfg Config) namesLocalhost(l location) bool {
	return cfg.ManyHosts && strings.EqualFold(l.host, "localhost")
}

// isCutOff reports whether the others most likely cannot reach the leader at l. The missing
// local rank is the sign of one rank to a host.
func (cfg Config) isCutOff(l location) bool {
	onePerHost := cfg.getenv("RANK") != "" && cfg.getenv("LOCAL_RANK") == ""
	return onePerHost && cfg.namesLocalhost(l) && !cfg.mayListenWidely() && !cfg.agentServes(l)
}

// leader reports whether this rank leads the meeting at l, and whether it is certain that
// rank 0 does. The master of a Slurm step is its first host, but an arbitrary
// distribution or a heterogeneous job may put rank 0 on another. So there the first
// rank on the master leads.
func (cfg Config) leader(l location) (leads, isRankZero bool) {
	node := cfg.getenv("SLURMD_NODENAME")
	if node == "" || cfg.getenv("MASTER_ADDR") != "" || cfg.getenv("SLURM_DISTRIBUTION") != "arbitrary" && cfg.getenv("SLURM_HET_SIZE") == "" {
		return cfg.Rank == 0, true
	}
	p, err := cluster.Detect(cfg.Environ)
	if err != nil || p.Launcher != cluster.Slurm || p.MasterAddr != l.host || p.Size != cfg.Size {
		return cfg.Rank == 0, true
	}
	return node == l.host && p.LocalRank == 0, false
}
