package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// A setting is how a job's ranks are started and connected.
type setting string

const (
	sharing setting = "shared memory"
	flat    setting = "LOCKSTEP_SHM=0"
	apart   setting = "no segments"
	onHosts setting = "several hosts"
	overTCP setting = "several hosts, LOCKSTEP_BACKEND=tcp"
	withMPI setting = "mpirun"
)

func (c *config) settings() []setting {
	if c.onlyTCP {
		return []setting{overTCP}
	}
	all := []setting{sharing, apart, flat}
	if c.onHost != nil {
		all = append(all, onHosts, overTCP)
	}
	if c.mpirun != "" {
		all = append(all, withMPI)
	}
	return all
}

// jobVariable holds a job as JSON, and makes this program one of its ranks.
const jobVariable = "LOCKSTEP_TEST_SOAK_JOB"

// A job is all that decides a program.
type job struct {
	Seed                 uint64
	Ranks, Calls, Faults int
	Setting              setting
}

// passed is printed by a rank that has done its whole part, which may be to die.
const passed = "soak: this rank passed\n"

// supervise runs a job in a directory of its own.
func (c *config) supervise(j job) (err error) {
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	ctx, cancel := context.WithTimeout(context.Background(), c.limit)
	defer cancel()
	commands, err := c.commands(ctx, j, dir)
	if err != nil {
		return err
	}
	outputs := make([]bytes.Buffer, len(commands))
	for i, cmd := range commands {
		cmd.Stdout, cmd.Stderr = &outputs[i], &outputs[i]
		if err = cmd.Start(); err != nil {
			cancel()
		}
	}
	var output string
	for i, cmd := range commands {
		_ = cmd.Wait() // the output says more
		output += outputs[i].String()
	}
	switch n := strings.Count(output, passed); {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return fmt.Errorf("it hung:\n%s", output)
	case n != j.Ranks || strings.Contains(output, "DATA RACE"):
		return fmt.Errorf("%d ranks passed:\n%s", n, output)
	}
	return leftovers(dir)
}

func (c *config) commands(ctx context.Context, j job, dir string) (commands []*exec.Cmd, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, _ := json.Marshal(j) // it holds only numbers and strings
	env := append(os.Environ(), jobVariable+"="+string(text), "TMPDIR="+dir, "GORACE=atexit_sleep_ms=0")
	if j.Setting == flat || j.Setting == withMPI {
		env = append(env, "LOCKSTEP_SHM=0")
	}
	if j.Setting == overTCP {
		env = append(env, "LOCKSTEP_BACKEND=tcp")
	}
	add := func(words []string, variables ...string) {
		cmd := exec.CommandContext(ctx, words[0], words[1:]...)
		cmd.Dir, cmd.Env = dir, slices.Concat(env, variables)
		// A hung rank then shows where it is.
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGQUIT) }, 5*time.Second
		cmd.SysProcAttr = linux.DieWithParent(new(syscall.SysProcAttr))
		commands = append(commands, cmd)
	}
	if j.Setting == withMPI {
		add([]string{c.mpirun, "-np", strconv.Itoa(j.Ranks), self}, "OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe")
		return commands, nil
	}
	onHost := map[uint64]int{}
	for rank := range j.Ranks {
		words, host := []string{self}, uint64(0)
		if j.Setting == onHosts || j.Setting == overTCP {
			host = hash(j.Seed, 0, rank, 0) % uint64(c.hosts)
			words = c.onHost(int(host), self)
		}
		add(words, fmt.Sprint("RANK=", rank), fmt.Sprint("LOCAL_RANK=", onHost[host]), fmt.Sprint("WORLD_SIZE=", j.Ranks),
			"LOCKSTEP_INIT_METHOD=file://"+filepath.Join(dir, "meeting"))
		onHost[host]++
	}
	return commands, nil
}

// leftovers looks for what a job that ran in dir has left. Its segments have no names,
// and last only as long as some process that holds them.
func leftovers(dir string) error {
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	named, _ := filepath.Glob("/dev/shm/*lockstep*") // the pattern is valid
	files = append(files, named...)
	if err != nil || files != nil {
		return errors.Join(err, fmt.Errorf("it left the files %v", files))
	}
	processes, _ := filepath.Glob("/proc/[0-9]*/cwd") // likewise
	for _, link := range processes {
		if target, _ := os.Readlink(link); target == dir {
			return fmt.Errorf("it left the process %s", filepath.Dir(link))
		}
	}
	return nil
}
