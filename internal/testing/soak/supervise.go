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
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// jobVariable holds a job as JSON, and makes this program one of its ranks.
const jobVariable = "LOCKSTEP_TEST_SOAK_JOB"

// supervise runs a job in a directory of its own.
func (c *config) supervise(j job) (err error) {
	root, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.restoreLinks(), os.RemoveAll(root)) }()
	dir := filepath.Join(root, "work")
	j.Meeting = filepath.Join(root, "meeting")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Mkdir(j.Meeting, 0o700)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.limit)
	defer cancel()
	commands, err := j.commands(ctx, dir)
	if err != nil {
		return err
	}
	outputs := make([]bytes.Buffer, len(commands))
	for i, cmd := range commands {
		cmd.Stdout, cmd.Stderr = &outputs[i], &outputs[i]
		if err = cmd.Start(); err != nil {
			cancel()
			break
		}
	}
	go j.watch(ctx, cancel, dir, commands[0].Process)
	var output string
	for i, cmd := range commands {
		_ = cmd.Wait() // the ranks' files say more
		output += outputs[i].String()
	}
	switch complaints, absent := j.complaints(), j.absent(passed, sequence(j.Ranks)); {
	case err != nil:
		return err
	case complaints != "":
		return fmt.Errorf("its ranks are on hosts %v, and say:\n%s", j.Hosts, complaints)
	case ctx.Err() != nil:
		return fmt.Errorf("it hung:\n%s", output)
	case absent != nil || strings.Contains(output, "DATA RACE"):
		return fmt.Errorf("ranks %v did not pass:\n%s", absent, output)
	}
	if j.absent(killed, []int{0}) == nil { // only rank 0 removes a file store
		_, _ = os.Remove(filepath.Join(dir, "store")), os.Remove(filepath.Join(dir, "store.ranks")) // there may be none
	}
	poll.For(10*time.Second, func() bool { // a launcher's helpers end after it
		err = leftovers(dir)
		return err == nil
	})
	return err
}

// watch ends a job early that would otherwise count as hung.
func (j job) watch(ctx context.Context, cancel func(), dir string, launcher *os.Process) {
	over := 0                                      // seconds since the last rank has ended
	_ = poll.Every(ctx, time.Second, func() bool { // the job's end ends it
		switch {
		case j.complaints() != "": // the other ranks may wait for ever for that one
			time.Sleep(3 * time.Second) // for their complaints
			cancel()
		case j.Setting.Mpirun != "" && j.absent(passed, sequence(j.Ranks)) == nil && len(ranksIn(dir)) == 0:
			over++
		}
		if over == 10 { // Open MPI 4.1's mpirun can hang on its way out, after a rank was killed
			_ = launcher.Kill() // it may just have ended
		}
		return false
	})
}

// restoreLinks readies the testbed for the next job.
func (j job) restoreLinks() error {
	var errs []error
	for _, host := range slices.Compact(slices.Sorted(slices.Values(j.Hosts))) {
		if j.absent(linkDown, []int{host}) == nil {
			errs = append(errs, j.Testbed.link(host, "up"))
		}
	}
	return errors.Join(errs...)
}

func (j job) commands(ctx context.Context, dir string) (commands []*exec.Cmd, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, _ := json.Marshal(j) // it holds only numbers and strings
	// A launcher passes words on to other hosts more surely than variables.
	rank := slices.Concat([]string{"env", jobVariable + "=" + string(text), "TMPDIR=" + dir, "GORACE=atexit_sleep_ms=0"}, j.Setting.Env)
	if f := j.ending(); f != nil {
		rank = append(rank, f.env...)
	}
	add := func(host int, words ...string) {
		words = j.Testbed.on(host, words...)
		cmd := exec.CommandContext(ctx, words[0], words[1:]...)
		cmd.Dir, cmd.WaitDelay = dir, 10*time.Second
		cmd.Cancel = func() error { // a hung rank then shows where it is
			for _, pid := range ranksIn(dir) {
				_, _ = syscall.Kill(pid, syscall.SIGQUIT), syscall.Kill(pid, syscall.SIGCONT) // it may just have ended
			}
			return nil
		}
		cmd.SysProcAttr = linux.DieWithParent(new(syscall.SysProcAttr))
		commands = append(commands, cmd)
	}
	if j.Setting.Mpirun != "" {
		add(j.Hosts[0], slices.Concat(j.mpirun(), rank, []string{self})...)
		return commands, nil
	}
	store := "file://" + filepath.Join(dir, "store")
	if j.Setting.OnHosts && j.Seed%2 == 0 {
		store = fmt.Sprintf("tcp://%s:%d", hostName(j.Hosts[0]), 20000+j.Number%10000)
	}
	onHost := map[int]int{}
	for r, host := range j.Hosts {
		add(host, slices.Concat(rank, []string{
			fmt.Sprint("RANK=", r), fmt.Sprint("LOCAL_RANK=", onHost[host]), fmt.Sprint("WORLD_SIZE=", j.Ranks), "LOCKSTEP_INIT_METHOD=" + store, self,
		})...)
		onHost[host]++
	}
	return commands, nil
}

// mpirun returns the words that start the job's ranks, up to the program.
func (j job) mpirun() []string {
	words, hostsFlag := []string{j.Setting.Mpirun, "-np", strconv.Itoa(j.Ranks)}, "-hosts"
	if !j.Setting.Hydra {
		// Launchers that start side by side can clash in one temporary folder.
		words = slices.Concat([]string{"env", "TMPDIR=" + j.Meeting, "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"}, words,
			[]string{"--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"})
		hostsFlag = "--host"
	}
	if !j.Setting.OnHosts {
		return words
	}
	var slots []string
	for _, host := range slices.Compact(slices.Clone(j.Hosts)) {
		slots = append(slots, fmt.Sprint(hostName(host), ":", len(j.ranksOn(host))))
	}
	return append(words, hostsFlag, strings.Join(slots, ","))
}

func (j job) ranksOn(host int) []int {
	return slices.DeleteFunc(sequence(j.Ranks), func(rank int) bool { return j.Hosts[rank] != host })
}

// sequence returns 0 to n-1.
func sequence(n int) (s []int) {
	for i := range n {
		s = append(s, i)
	}
	return s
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
	if processes := processesIn(dir); processes != nil {
		return fmt.Errorf("it left the processes %v", processes)
	}
	return nil
}

// processesIn returns the ids of those that run in dir, which only a job's own do.
func processesIn(dir string) (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd") // the pattern is valid
	for _, link := range links {
		if target, _ := os.Readlink(link); target == dir {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link))) // /proc has no other names that start with a digit
			pids = append(pids, pid)
		}
	}
	return pids
}

func ranksIn(dir string) []int {
	self, _ := os.Executable() // commands has checked it
	return slices.DeleteFunc(processesIn(dir), func(pid int) bool {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		return program != self
	})
}
