package dist

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
)

// An Option configures [Init] or [Main]. WithBackend and WithTimeout also apply
// to a new group, which otherwise inherits them. An option overrides its variable.
type Option func(*settings) error

// The backends' names.
const (
	autoBackend = "auto"
	shmBackend  = "shm"
	mpiBackend  = "mpi"
	ncclBackend = "nccl"
	glooBackend = "gloo"
	uccBackend  = "ucc"
)

// groupSettings are those that each group has for itself.
type groupSettings struct {
	backend string
	timeout time.Duration
}

type settings struct {
	groupSettings
	jobSettings
}

type jobSettings struct {
	shm          bool
	initTimeout  time.Duration
	ranksPerNode int // 0 if not given
	localRank    int // -1 if not given
	meeting      meetingSettings
	device       deviceSettings
}

// WithBackend chooses what carries data where shared memory does not. Its variable
// is LOCKSTEP_BACKEND.
//
//   - "auto", the default, takes NCCL if every rank has a GPU. For host memory it
//     takes shared memory alone on one node, and otherwise the first of MPI, UCC and
//     Gloo that all ranks have.
//   - "shm" makes a group that needs more than shared memory an error.
//   - "mpi", "ucc", "gloo" and "nccl" make it an error if a rank lacks that library.
//
// Ranks on one node use shared memory under every backend, unless LOCKSTEP_SHM=0.
func WithBackend(name string) Option {
	return func(s *settings) error {
		s.backend = strings.ToLower(strings.TrimSpace(name))
		switch s.backend {
		case autoBackend, shmBackend, mpiBackend, ncclBackend, glooBackend, uccBackend:
			return nil
		}
		return fmt.Errorf("there is no backend %q; use auto, shm, mpi, nccl, gloo or ucc", name)
	}
}

// WithTimeout limits how long one call waits for other ranks. The default is 10
// minutes. Its variable is LOCKSTEP_TIMEOUT, as in "90s" or "2h"; a bare number
// is seconds.
func WithTimeout(d time.Duration) Option {
	return func(s *settings) error {
		s.timeout = d
		return checkTimeout(d)
	}
}

// WithInitTimeout limits how long Init waits for the other ranks to start. The
// default is 10 minutes. Its variable is LOCKSTEP_INIT_TIMEOUT.
func WithInitTimeout(d time.Duration) Option {
	return func(s *settings) error {
		s.initTimeout = d
		return checkTimeout(d)
	}
}

func checkTimeout(d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("the timeout is %v; it must be positive, such as 10m", d)
	}
	return nil
}

// WithRanksPerNode makes the local rank rank%n and the node rank rank/n, whatever
// the real placement. It changes what is reported and printed, and never which
// ranks share memory.
func WithRanksPerNode(n int) Option {
	return func(s *settings) error {
		s.ranksPerNode = n
		if n < 1 {
			return fmt.Errorf("WithRanksPerNode(%d): a node has at least 1 rank", n)
		}
		return nil
	}
}

// WithLocalRank sets what this process reports as its local rank.
func WithLocalRank(rank int) Option {
	return func(s *settings) error {
		s.localRank = rank
		if rank < 0 {
			return fmt.Errorf("WithLocalRank(%d): a local rank is 0 or more", rank)
		}
		return nil
	}
}

func (s *settings) apply(opts []Option) error {
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(s); err != nil {
			return err
		}
	}
	return nil
}

// initSettings returns the defaults, overridden by the environment and then by opts.
func initSettings(opts []Option) (settings, error) {
	s := settings{
		groupSettings{backend: autoBackend, timeout: 10 * time.Minute},
		jobSettings{shm: true, initTimeout: 10 * time.Minute, localRank: -1, device: defaultDeviceSettings()},
	}
	for _, v := range []struct {
		name   string
		option func(value string) Option
	}{
		{"LOCKSTEP_BACKEND", WithBackend},
		{"LOCKSTEP_TIMEOUT", durationOption(WithTimeout)},
		{"LOCKSTEP_INIT_TIMEOUT", durationOption(WithInitTimeout)},
		{"LOCKSTEP_SHM", withShm},
		{"LOCKSTEP_INIT_METHOD", WithInitMethod},
	} {
		// Files of variables leave quotes and carriage returns behind.
		if value := strings.Trim(os.Getenv(v.name), " \t\r\n\"'"); value != "" {
			if err := v.option(value)(&s); err != nil {
				return s, fmt.Errorf("%s=%s: %w", v.name, value, err)
			}
		}
	}
	return s, s.apply(opts)
}

// forGroup returns the settings of a group made from one that has s.
func (s settings) forGroup(opts []Option) (settings, error) {
	child := s
	if err := child.apply(opts); err != nil {
		return s, err
	}
	if child.jobSettings != s.jobSettings {
		return s, errors.New("a group takes only WithBackend and WithTimeout; give the other options to Init")
	}
	return child, nil
}

func withShm(value string) Option {
	return func(s *settings) error {
		switch strings.ToLower(value) {
		case "1", "true", "on", "yes":
			s.shm = true
		case "0", "false", "off", "no":
			s.shm = false
		default:
			return errors.New("use 1 or 0")
		}
		return nil
	}
}

func durationOption(with func(time.Duration) Option) func(string) Option {
	return func(value string) Option {
		d, err := parseDuration(value)
		if err != nil {
			return func(*settings) error { return err }
		}
		return with(d)
	}
}

func parseDuration(text string) (time.Duration, error) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && math.Abs(seconds) < 1e9 {
		return time.Duration(seconds * float64(time.Second)), nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New("that is no duration; write it as 90s, 10m or 2h")
	}
	return d, nil
}
