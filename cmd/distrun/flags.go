package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/nodelauncher"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/ncclbind"
)

const usage = `Usage: distrun [flags] program [arguments]
       distrun doctor
       distrun serve HOST[:PORT]
       distrun status [-json] [PID]

Starts program as the ranks of one job. On several nodes, run distrun on each.
doctor reports what this machine has, and what to do about what it lacks.
serve runs the store for jobs with a range of nodes, so that any node may be lost.
status shows where the ranks of a running job are, under any launcher.

  -n, --nproc-per-node N  ranks on this node: a number, cpu, gpu or auto (default 1)
  --nnodes N, MIN:MAX     nodes in the job (default 1); in a range they may come and go
  --node-rank N           this node's number, from 0
  --master-addr HOST      node 0's address (default 127.0.0.1)
  --master-port PORT      its port (default 2222; on one node a free one)
  --init-method URL       tcp://host:port or file:///path, in place of those two
  --standalone            one node, on a free port
  --max-restarts N        start all ranks again after a failure, up to N times;
                          in elastic.Run, replace up to N lost ranks on this node
  --grace DURATION        from SIGTERM to SIGKILL after a failure (default 5s)
  --tag-output            start each line with its rank
  --log-dir DIR           write each rank's output to DIR/rank-N.log

A torchrun line works too. Its other flags are accepted, and these have an effect:

  --rdzv-backend NAME     static, c10d for the same line on every node, or etcd
  --rdzv-endpoint H:PORT  where the nodes meet; for c10d, any one of them; for etcd, its members
  --rdzv-id ID            the job's name
  --rdzv-conf K=V,...     is_host, join_timeout, timeout, store_type
  -r, --redirects N       to files: 1 stdout, 2 stderr, 3 both; or by local rank, as 0:1,1:3
  -t, --tee N             to files and the console
  --local-ranks-filter L  the local ranks that the console shows, as 0,1
  --log-line-prefix-template, --duplicate-stdout-filters, --duplicate-stderr-filters,
  --local-addr, --role, --shutdown-timeout, --signals-to-handle, --virtual-local-rank, -m, --run-path

  --version               print the version

Flags take one dash or two, and underscores for dashes. As in torchrun, PET_NNODES
is the default of --nnodes, and so on.
`

// errVersion is what parseArgs returns for --version.
var errVersion = errors.New("the version was asked for")

// parseArgs returns the job that args describe. environ tells of an outer launcher.
func parseArgs(args, environ []string) (cfg nodelauncher.Config, command []string, err error) {
	flags := flag.NewFlagSet("distrun", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("nproc-per-node", "", into(&cfg.ProcsPerNode, parseProcs))
	flags.Func("nnodes", "", func(text string) (err error) {
		cfg.Nodes, cfg.Range, err = parseNodes(strings.TrimSpace(text))
		return err
	})
	cfg.NodeRank = -1
	flags.Func("node-rank", "", into(&cfg.NodeRank, between(0, math.MaxInt32)))
	flags.StringVar(&cfg.MasterAddr, "master-addr", "", "")
	flags.Func("master-port", "", into(&cfg.MasterPort, between(1, math.MaxUint16)))
	flags.StringVar(&cfg.InitMethod, "init-method", "", "")
	standalone := flags.Bool("standalone", false, "")
	flags.Func("max-restarts", "", into(&cfg.MaxRestarts, between(0, math.MaxInt32)))
	flags.Func("grace", "", into(&cfg.Grace, parseGrace))
	flags.BoolVar(&cfg.TagOutput, "tag-output", false, "")
	flags.StringVar(&cfg.LogDir, "log-dir", "", "")
	version := flags.Bool("version", false, "")
	var meeting rendezvousFlags
	var python pythonFlags
	meeting.define(flags, &cfg)
	python.define(flags)
	defineLogFlags(flags, &cfg)
	defineRankFlags(flags, &cfg)
	addSpellings(flags)

	if err := flags.Parse(expandAbbreviations(flags, args)); err != nil {
		return cfg, nil, err
	}
	if *version {
		return cfg, nil, errVersion
	}
	if err := applyTorchrunDefaults(flags, environ, &cfg, standalone); err != nil {
		return cfg, nil, err
	}
	switch {
	case flags.NArg() == 0:
		return cfg, nil, errors.New("name a program to start, as in: distrun -n 4 ./app")
	case *standalone && cfg.Nodes > 1:
		return cfg, nil, fmt.Errorf("--standalone is one node, but --nnodes is %d; leave one of them out", cfg.Nodes)
	case *standalone: // as in torchrun, it overrides a meeting place
		cfg.MasterAddr, cfg.MasterPort, cfg.InitMethod, cfg.RunID = "", 0, "env://", ""
	default:
		if err := meeting.apply(&cfg, environ); err != nil {
			return cfg, nil, err
		}
	}
	if cfg.NodeRank < 0 {
		cfg = placeNode(cfg, environ)
	}
	if cfg.Election != nil {
		cfg.NodeRank = 0
	}
	command, err = python.command(flags.Args(), environ)
	return cfg, command, err
}

// placeNode stands in for --node-rank. If an outer launcher has started one distrun
// for each node, as in "srun distrun --nnodes 4", that says which node this is.
func placeNode(cfg nodelauncher.Config, environ []string) nodelauncher.Config {
	cfg.NodeRank = 0
	outer, err := cluster.Detect(environ)
	if err != nil || cfg.Nodes < 2 || outer.Size != cfg.Nodes {
		return cfg
	}
	cfg.NodeRank = outer.Rank
	if outer.Launcher == cluster.Slurm && cfg.MasterAddr == "" && !namesPlace(cfg.InitMethod, environ) {
		cfg.MasterAddr = outer.MasterAddr
		if cfg.MasterPort == 0 {
			cfg.MasterPort = max(outer.MasterPort, 0)
		}
	}
	return cfg
}

// namesPlace reports whether the init method, or else its variable, says where to meet.
func namesPlace(method string, environ []string) bool {
	method = env.Trim(cmp.Or(method, env.InitMethod.In(environ)))
	return method != "" && !strings.EqualFold(method, "env://")
}

func into[T any](target *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*target, err = parse(strings.TrimSpace(text))
		return err
	}
}

func between(low, high int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		switch {
		case err == nil && low <= n && n <= high:
			return n, nil
		case high == math.MaxInt32 && n <= high:
			return 0, fmt.Errorf("give a whole number, %d or more", low)
		}
		return 0, fmt.Errorf("give a whole number from %d to %d", low, high)
	}
}

func parseProcs(text string) (int, error) {
	switch text {
	case "cpu":
		return runtime.NumCPU(), nil
	case "xpu":
		return 0, errors.New("only NVIDIA's GPUs can be counted; give a number")
	case "gpu", "auto":
		switch gpus, err := ncclbind.DeviceCount(); {
		case err == nil && gpus > 0:
			return gpus, nil
		case text == "auto":
			return runtime.NumCPU(), nil
		}
		return 0, errors.New("this node has no GPU that can be used; distrun doctor says why")
	}
	n, err := between(1, math.MaxInt32)(text)
	if err != nil {
		return 0, fmt.Errorf("%w, or cpu, gpu or auto", err)
	}
	return n, nil
}

// parseNodes reads N or MIN:MAX. A range of one number is none.
func parseNodes(text string) (most int, nodeRange *nodelauncher.Range, err error) {
	low, high, isRange := strings.Cut(text, ":")
	least, err := between(1, math.MaxInt32)(low)
	if err != nil || !isRange {
		return least, nil, err
	}
	if most, err = between(least, math.MaxInt32)(high); err != nil {
		return 0, nil, fmt.Errorf("for MAX in MIN:MAX, %w", err)
	}
	if least < most {
		nodeRange = &nodelauncher.Range{MinNodes: least}
	}
	return most, nodeRange, nil
}

func parseGrace(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d < 0 {
		return 0, errors.New("give a duration, such as 30s or 2m")
	}
	return max(d, time.Nanosecond), nil // to package launch, 0 is the default
}
