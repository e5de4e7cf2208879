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
	"github.com/lockstep/lockstep/dist/launch"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/ncclbind"
)

const usage = `Usage: distrun [flags] program [arguments]
       distrun doctor

Starts program as the ranks of one job. On several nodes, run distrun on each.
doctor reports what this machine has, and what to do about what it lacks.

  -n, --nproc-per-node N  ranks on this node: a number, cpu, gpu or auto (default 1)
  --nnodes N              nodes in the job (default 1)
  --node-rank N           this node's number, from 0
  --master-addr HOST      node 0's address (default 127.0.0.1)
  --master-port PORT      its port (default 2222; on one node a free one)
  --init-method URL       tcp://host:port or file:///path, in place of those two
  --standalone            one node, on a free port
  --max-restarts N        start all ranks again after a failure, up to N times
  --grace DURATION        from SIGTERM to SIGKILL after a failure (default 5s)
  --tag-output            start each line with its rank
  --log-dir DIR           write each rank's output to DIR/rank-N.log

Flags take one dash or two, and underscores for dashes. As in torchrun, PET_NNODES
is the default of --nnodes, and so on. --no-python is accepted.
`

// parseArgs returns the job that args describe. environ tells of an outer launcher.
func parseArgs(args, environ []string) (cfg launch.Config, command []string, err error) {
	flags := flag.NewFlagSet("distrun", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for _, name := range []string{"n", "np", "nproc-per-node"} {
		flags.Func(name, "", into(&cfg.ProcsPerNode, parseProcs))
	}
	flags.Func("nnodes", "", into(&cfg.Nodes, parseNodes))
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
	flags.Bool("no-python", false, "") // torchrun needs it for a program that is no script
	var defined []*flag.Flag
	flags.VisitAll(func(f *flag.Flag) { defined = append(defined, f) })
	for _, f := range defined {
		if strings.Contains(f.Name, "-") {
			flags.Var(f.Value, strings.ReplaceAll(f.Name, "-", "_"), "")
		}
	}

	err = flags.Parse(args)
	if err == nil && !*standalone {
		err = applyTorchrunDefaults(flags, environ, namesPlace(cfg.InitMethod, environ))
	}
	switch {
	case err != nil && strings.Contains(err.Error(), "not defined: -rdzv"):
		return cfg, nil, fmt.Errorf("%w; nodes meet by --master-addr and --node-rank", err)
	case err != nil:
		return cfg, nil, err
	case flags.NArg() == 0:
		return cfg, nil, errors.New("name a program to start, as in: distrun -n 4 ./app")
	case *standalone && cfg.Nodes > 1:
		return cfg, nil, fmt.Errorf("--standalone is one node, but --nnodes is %d; leave one of them out", cfg.Nodes)
	case *standalone: // as in torchrun, it overrides a meeting place
		cfg.MasterAddr, cfg.MasterPort, cfg.InitMethod = "", 0, "env://"
	}
	if cfg.NodeRank < 0 {
		cfg = placeNode(cfg, environ)
	}
	return cfg, flags.Args(), nil
}

// applyTorchrunDefaults sets each flag that was not given from its PET_ variable, which is how
// Kubeflow passes a job's shape. An init method takes the place of the master's two.
func applyTorchrunDefaults(flags *flag.FlagSet, environ []string, hasInitMethod bool) error {
	given := map[string]bool{"master-addr": hasInitMethod, "master-port": hasInitMethod}
	flags.Visit(func(f *flag.Flag) { given[strings.ReplaceAll(f.Name, "_", "-")] = true })
	given["nproc-per-node"] = given["nproc-per-node"] || given["n"] || given["np"]
	for _, name := range []string{"nnodes", "node-rank", "nproc-per-node", "master-addr", "master-port", "max-restarts"} {
		variable := env.Variable("PET_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
		value := env.Trim(variable.In(environ))
		if value == "" || given[name] {
			continue
		}
		if err := flags.Set(name, value); err != nil {
			return fmt.Errorf("%s=%s, the default of --%s: %w", variable, value, name, err)
		}
	}
	return nil
}

// placeNode stands in for --node-rank. If an outer launcher has started one distrun
// for each node, as in "srun distrun --nnodes 4", that says which node this is.
func placeNode(cfg launch.Config, environ []string) launch.Config {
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

// parseNodes also takes torchrun's range, if that is one number.
func parseNodes(text string) (int, error) {
	low, high, isRange := strings.Cut(text, ":")
	if isRange && low != high {
		return 0, errors.New("a job cannot grow or shrink; give one number")
	}
	return between(1, math.MaxInt32)(low)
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
