package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Without these, page faults in a library's scratch memory slow its large calls.
var fairMalloc = []string{"MALLOC_MMAP_THRESHOLD_=1073741824", "MALLOC_TRIM_THRESHOLD_=2147483648"}

// longestJob ends a job that hangs.
const longestJob = 10 * time.Minute

func command(ctx context.Context, words []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env = append(os.Environ(), fairMalloc...)
	if os.Geteuid() == 0 {
		cmd.Env = append(cmd.Env, "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
	}
	// A launcher ends its ranks on SIGTERM; SIGKILL would orphan them.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// output runs a command that has to succeed.
func output(ctx context.Context, words ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, longestJob)
	defer cancel()
	out, err := command(ctx, words).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(words, " "), err, out)
	}
	return string(out), nil
}

// underMPI makes p run a program that takes the arguments of collectives.c.
func (c *comparison) underMPI(p *peer, lib *library, program ...string) *peer {
	p.run = func(ctx context.Context, l *layout, workloads []workload) (map[workload]float64, error) {
		limit := longestJob
		if p.limited(l) {
			limit = c.limit
		}
		times, cutAfter, err := c.follow(ctx, l, slices.Concat(c.launch(lib, l), program, c.arguments(workloads)), workloads, limit)
		switch {
		case err != nil || len(times) == len(workloads):
		case !p.limited(l):
			err = fmt.Errorf("it gave %d of %d times", len(times), len(workloads))
		case cutAfter >= limit/2:
			l.timedOut[entry{p, workloads[len(times)]}] = true
		}
		return times, err
	}
	return p
}

func (c *comparison) arguments(workloads []workload) []string {
	args := []string{strconv.FormatFloat(c.budget.Seconds(), 'f', -1, 64)}
	for _, at := range workloads {
		args = append(args, at.String())
	}
	return args
}

// follow collects a peer's times as they come, and ends the job once limit has passed
// since it was ready. cutAfter is how long it had then spent on its current workload.
func (c *comparison) follow(ctx context.Context, l *layout, words []string, workloads []workload, limit time.Duration) (times map[workload]float64, cutAfter time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, longestJob)
	defer cancel()
	var messages bytes.Buffer
	lines, into := io.Pipe()
	cmd := command(ctx, words)
	cmd.Stdout, cmd.Stderr = into, &messages
	go func() { into.CloseWithError(cmd.Run()) }()

	times = map[workload]float64{}
	var latest, deadline time.Time
	scanner := bufio.NewScanner(lines)
	for scanner.Scan() {
		if ranks, ready := strings.CutPrefix(scanner.Text(), "ready "); ready && ranks != strconv.Itoa(l.ranks) {
			err = fmt.Errorf("it sees %s of %d ranks, so it is built for another MPI than the launcher's", ranks, l.ranks)
			cancel()
		} else if ready {
			latest, deadline = time.Now(), time.Now().Add(limit)
			time.AfterFunc(limit, cancel)
		} else if len(times) < len(workloads) && ctx.Err() == nil {
			if micros, ok := parseTime(scanner.Text(), workloads[len(times)], c.by); ok {
				times[workloads[len(times)]], latest = micros, time.Now()
			}
		}
	}
	switch {
	case err != nil:
		return nil, 0, err
	case !deadline.IsZero() && time.Now().After(deadline):
		return times, deadline.Sub(latest), nil
	case scanner.Err() != nil:
		return times, 0, fmt.Errorf("%w\n%s", scanner.Err(), &messages)
	case len(times) < len(workloads):
		return times, 0, fmt.Errorf("it gave %d of %d times\n%s", len(times), len(workloads), &messages)
	}
	return times, 0, nil
}

// parseTime reads "time NAME:BYTES MEAN MEDIAN P99", if it is about the workload.
func parseTime(line string, at workload, by string) (micros float64, ok bool) {
	words := strings.Fields(line)
	if len(words) != 2+len(statistics) || words[0] != "time" || words[1] != at.String() {
		return 0, false
	}
	micros, err := strconv.ParseFloat(words[2+slices.Index(statistics, by)], 64)
	return micros, err == nil && micros > 0
}

// runGloo starts PyTorch's ranks with one process for each host.
func (c *comparison) runGloo(ctx context.Context, python string, l *layout, workloads []workload) (map[workload]float64, error) {
	folder, err := os.MkdirTemp(c.work, "store")
	if err != nil {
		return nil, err
	}
	words := func(device string, ranks []int) []string {
		return slices.Concat([]string{"env", "GLOO_SOCKET_IFNAME=" + device, python, "-B", "scripts/peers/on_gloo.py",
			filepath.Join(folder, "file"), strconv.Itoa(l.ranks), joinInts(ranks)}, c.arguments(workloads))
	}
	if l.hosts == nil {
		times, _, err := c.follow(ctx, l, words("lo", firstRanks(l.ranks)), workloads, longestJob)
		return times, err
	}
	on := func(host int) []string {
		return slices.Concat(c.testbed("on", hostName(host)), words("eth0", l.hosts[host]))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var others sync.WaitGroup
	errs := make([]error, len(l.hosts))
	for host := 1; host < len(l.hosts); host++ {
		others.Go(func() {
			_, errs[host] = output(ctx, on(host)...)
			if errs[host] != nil {
				cancel()
			}
		})
	}
	times, _, err := c.follow(ctx, l, on(0), workloads, longestJob)
	if err != nil {
		cancel()
	}
	others.Wait()
	return times, errors.Join(append(errs, err)...)
}

func joinInts(list []int) string {
	var words []string
	for _, n := range list {
		words = append(words, strconv.Itoa(n))
	}
	return strings.Join(words, ",")
}
