package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/lockstep/lockstep/internal/control/status"
)

const statusUsage = `Usage: distrun status [-json] [-timeout DURATION] [PID]

Prints where all ranks of a running job are, under any launcher. The job goes on.
PID is a rank or a launcher on this host. Leave it out if you have one job here.

  -json              print JSON
  -timeout DURATION  how long ranks have to answer (default 1.5s)
`

type statusArgs struct {
	pid     int // 0 for the user's only job
	json    bool
	timeout time.Duration
}

// showStatus prints a job's status and returns the exit code.
func showStatus(words []string) int {
	args, err := parseStatusArgs(words)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(statusUsage)
		return 0
	case err != nil:
		fmt.Fprintf(os.Stderr, "distrun status: %v\nRun distrun status -h for help. To start a program of that name write ./status.\n", err)
		return 2
	}
	if err := printStatus(args); err != nil {
		fmt.Fprintf(os.Stderr, "distrun status: %v\n", err)
		return 1
	}
	return 0
}

// parseStatusArgs takes flags on both sides of the PID.
func parseStatusArgs(words []string) (args statusArgs, err error) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&args.json, "json", false, "")
	flags.DurationVar(&args.timeout, "timeout", 1500*time.Millisecond, "")
	if err := flags.Parse(words); err != nil {
		return args, err
	}
	if flags.NArg() > 0 {
		if args.pid, err = strconv.Atoi(flags.Arg(0)); err != nil || args.pid < 1 {
			return args, fmt.Errorf("%q is no process id", flags.Arg(0))
		}
		if err := flags.Parse(flags.Args()[1:]); err != nil {
			return args, err
		}
	}
	switch {
	case flags.NArg() > 0:
		return args, errors.New("give one process id; any rank stands for its whole job")
	case args.timeout <= 0 || args.timeout > status.MaxWindow:
		return args, fmt.Errorf("-timeout must be above 0 and at most %v", status.MaxWindow)
	}
	return args, nil
}

func printStatus(args statusArgs) error {
	locals, err := status.Find(args.pid)
	if err != nil {
		return err
	}
	report, err := status.Ask(context.Background(), locals, args.timeout)
	switch {
	case err != nil:
		return err
	case args.json:
		return json.NewEncoder(os.Stdout).Encode(report)
	}
	_, err = fmt.Print(report)
	return err
}
