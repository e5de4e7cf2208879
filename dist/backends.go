package dist

import "github.com/lockstep/lockstep/internal/job"

// A BackendStatus says whether a backend can run in this process.
type BackendStatus struct {
	Name   string
	Detail string // which library it would use
	Err    error  // why it cannot run, and what to do about that; nil if it can
}

// AvailableBackends lists all backends. It loads their libraries but starts none, and
// needs neither Init nor other ranks.
func AvailableBackends() (all []BackendStatus) {
	job.ProbeBackends(func(name, detail string, err error) { all = append(all, BackendStatus{name, detail, err}) })
	return all
}
