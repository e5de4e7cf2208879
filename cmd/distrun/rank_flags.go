package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/nodelauncher"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// defineRankFlags defines torchrun's flags for how ranks are started and stopped.
func defineRankFlags(flags *flag.FlagSet, cfg *nodelauncher.Config) {
	flags.StringVar(&cfg.Role, "role", "", "")
	flags.Func("shutdown-timeout", "", into(&cfg.Grace, parseGrace))
	flags.Func("signals-to-handle", "", into(&cfg.Signals, parseSignals))
	flags.BoolVar(&cfg.VirtualLocalRank, "virtual-local-rank", false, "")

	// These have nothing to act on.
	flags.Func("monitor-interval", "", func(text string) error { // a rank's end is seen at once
		if _, err := strconv.ParseFloat(text, 64); err != nil {
			return errors.New("give a number of seconds")
		}
		return nil
	})
	flags.Func("start-method", "", oneOf("spawn", "fork", "forkserver"))
	flags.String("event-log-handler", "", "")
	flags.Func("numa-binding", "", func(mode string) error {
		cfg.Notes = append(cfg.Notes, "--numa-binding has no effect; to bind the ranks, start the program through numactl")
		return oneOf("node", "socket", "exclusive", "core-complex")(mode)
	})
	flags.Func("print-completion", "", func(string) error {
		return errors.New("the completions come from a Python package, and distrun has none")
	})
}

func oneOf(choices ...string) func(string) error {
	return func(text string) error {
		if !slices.Contains(choices, text) {
			return fmt.Errorf("use one of %s", strings.Join(choices, ", "))
		}
		return nil
	}
}

func parseSignals(text string) (signals []os.Signal, err error) {
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		switch sig := unix.SignalNum(name); sig {
		case 0:
			return nil, fmt.Errorf("%s is no signal; give names such as SIGTERM,SIGUSR1", name)
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGCHLD, unix.SIGURG, unix.SIGPIPE:
			return nil, fmt.Errorf("%s cannot be passed on: it cannot be caught, or the launcher gets it for reasons of its own", name)
		default:
			signals = append(signals, sig)
		}
	}
	return signals, nil
}

// pythonFlags say whether the program is Python's to run. torchrun assumes so; distrun does
// only for a module, and for a .py file that cannot run by itself.
type pythonFlags struct{ module, runPath, noPython bool }

func (p *pythonFlags) define(flags *flag.FlagSet) {
	flags.BoolVar(&p.module, "module", false, "")
	flags.BoolVar(&p.runPath, "run-path", false, "")
	flags.BoolVar(&p.noPython, "no-python", false, "")
}

func (p *pythonFlags) command(words, environ []string) ([]string, error) {
	python := []string{cmp.Or(env.Variable("PYTHON_EXEC").In(environ), "python3"), "-u"}
	switch {
	case p.runPath, !p.noPython && !p.module && needsPython(words[0]):
		return slices.Concat(python, words), nil
	case p.module && p.noPython:
		return nil, errors.New("--module runs a Python module, so leave out --no-python")
	case p.module:
		return slices.Concat(python, []string{"-m"}, words), nil
	}
	return words, nil
}

func needsPython(program string) bool {
	if info, err := os.Stat(program); err != nil || info.IsDir() || !strings.HasSuffix(program, ".py") {
		return false
	}
	_, err := exec.LookPath(program)
	return err != nil
}
