package store

import (
	"fmt"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/proc/notice"
	"github.com/lockstep/lockstep/internal/settings/env"
)

var listenRemedy = "set " + string(env.StoreToken) + " on all ranks, or " + string(env.StoreListen) + "=0.0.0.0 on rank 0"

// waitingFor has cfg.Notice told what describe returns, unless stop is called soon.
func (cfg Config) waitingFor(describe func() string) (stop func()) {
	if cfg.Notice == nil {
		return func() {}
	}
	return notice.Start(func() { cfg.Notice(describe()) })
}

// An obstacle is the latest reason why an attempt has failed.
type obstacle struct{ err atomic.Pointer[error] }

func (o *obstacle) note(err error) { o.err.Store(&err) }

func (o *obstacle) String() string {
	if err := o.err.Load(); err != nil {
		return (*err).Error()
	}
	return "no answer"
}

func (cfg Config) describeDial(l location, o *obstacle) string {
	cause := "rank 0 has not started or has already failed, the master's address is not its own, or a firewall is in the way"
	switch {
	case cfg.agentServes(l):
		cause = "the launcher on the master serves it; the master's address is wrong, or a firewall is in the way"
	case meansLoopback(l.host) && cfg.ManyHosts:
		cause = "rank 0 has not started or has already failed; if it is on another host, set MASTER_ADDR to that host's name"
	}
	return fmt.Sprintf("the store at %s (%v); %s", l.address(), o, cause)
}

func (cfg Config) describeMissing(l location, missing []int) string {
	cause := "they have not been started, have ended before Init, or were given another place to meet"
	if cfg.namesLocalhost(l) && !cfg.mayListenWidely() {
		cause = "if they are on other hosts, they cannot reach localhost here, so " + listenRemedy
	}
	return fmt.Sprintf("%s of %d to join at %s; %s", control.NameRanks(missing), cfg.Size, cfg.URL, cause)
}
