// Package settings holds what dist's options and the LOCKSTEP_* variables ask for.
package settings

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/mpi"
)

// The backends' names. Package job has the table of what each stands for.
const (
	Auto = "auto"
	Shm  = "shm"
	MPI  = "mpi"
	NCCL = "nccl"
	Gloo = "gloo"
	UCC  = "ucc"
	TCP  = "tcp"
)

var backends = []string{Auto, Shm, MPI, NCCL, Gloo, UCC, TCP}

// DefaultTimeout is that of a call and of Init.
const DefaultTimeout = 10 * time.Minute

// Settings are those of one group.
type Settings struct {
	Backend string
	Timeout time.Duration
	Job
}

// Job is the part of the settings that all groups of a job share. It must stay
// comparable. Zero means not given, unless a comment says otherwise.
type Job struct {
	Shm          bool
	InitTimeout  time.Duration
	HostTimeout  time.Duration
	RanksPerNode int
	LocalRank    int // -1 if not given

	// How the ranks find each other.
	InitMethod string
	Rank, Size int
	MasterAddr string
	MasterPort int
	Comm       *mpi.Comm

	// Regroups says that the job may lose a rank and go on, so it must close without the others.
	Regroups bool

	NCCLAttempts int
	NCCLDebug    bool
}

// Read returns the defaults, overridden by the variables and then by opts. timeout is the
// default of both timeouts.
func Read[Option ~func(*Settings) error](opts []Option, timeout time.Duration) (Settings, error) {
	level := strings.ToUpper(os.Getenv("NCCL_DEBUG"))
	s := Settings{Auto, timeout, Job{Shm: true, InitTimeout: timeout, LocalRank: -1, NCCLAttempts: 5, NCCLDebug: level == "INFO" || level == "TRACE"}}
	for _, v := range []struct {
		name env.Variable
		set  func(value string) error
	}{
		{env.Backend, s.SetBackend},
		{env.Timeout, timeoutSetter(&s.Timeout)},
		{env.InitTimeout, timeoutSetter(&s.InitTimeout)},
		{env.HostTimeout, timeoutSetter(&s.HostTimeout)},
		{env.Shm, func(value string) (err error) { s.Shm, err = env.ParseBool(value); return err }},
		{env.InitMethod, s.SetInitMethod},
		{env.Ports, func(value string) error { _, _, err := env.ParsePorts(value); return err }}, // package ports uses it
	} {
		if value := v.name.Get(); value != "" {
			if err := v.set(value); err != nil {
				return s, fmt.Errorf("%s: %w", v.name.Entry(value), err)
			}
		}
	}
	err := apply(&s, opts)
	return s, err
}

// ForGroup returns the settings of a group that is made from one that has parent.
func ForGroup[Option ~func(*Settings) error](parent Settings, opts []Option) (Settings, error) {
	child := parent
	err := apply(&child, opts)
	if err == nil && child.Job != parent.Job {
		err = errors.New("a group takes only WithBackend and WithTimeout; give the other options to Init")
	}
	return child, err
}

func apply[Option ~func(*Settings) error](s *Settings, opts []Option) error {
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

// SetBackend checks and sets the backend.
func (s *Settings) SetBackend(name string) error {
	s.Backend = strings.ToLower(strings.TrimSpace(name))
	if !slices.Contains(backends, s.Backend) {
		last := len(backends) - 1
		return fmt.Errorf("there is no backend %q; use %s or %s", name, strings.Join(backends[:last], ", "), backends[last])
	}
	return nil
}

// SetInitMethod checks and sets the init method.
func (s *Settings) SetInitMethod(url string) error {
	s.InitMethod = strings.TrimSpace(url)
	return store.CheckURL(s.InitMethod)
}

// SetTimeout checks d and stores it in one of the timeouts.
func SetTimeout(timeout *time.Duration, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("the timeout is %v; it must be positive, such as 10m", d)
	}
	*timeout = d
	return nil
}

func timeoutSetter(timeout *time.Duration) func(string) error {
	return func(value string) error {
		d, err := env.ParseDuration(value)
		if err != nil {
			return err
		}
		return SetTimeout(timeout, d)
	}
}

// MayUseNCCL reports whether the backend leaves NCCL open.
func (s *Settings) MayUseNCCL() bool { return s.Backend == Auto || s.Backend == NCCL }

// Placed reports whether WithRank or WithComm says who the ranks are.
func (j *Job) Placed() bool { return j.Size > 0 || j.Comm != nil }

// NamesStore reports whether the init method itself says where the ranks meet.
func (j *Job) NamesStore() bool {
	return j.InitMethod != "" && !strings.EqualFold(j.InitMethod, "env://")
}
