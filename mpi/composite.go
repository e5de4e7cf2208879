package mpi

import "sync"

// composite returns a request that is complete once test says so.
func composite(name string, test func() (Status, bool, error)) *Request {
	return &Request{name: name, test: test}
}

// settleComposite is settle for such a request.
func (r *Request) settleComposite(block bool) error {
	for polls := 0; ; polls++ {
		status, done, err := r.test()
		if done {
			r.done, r.status, r.err, r.test = true, status, err, nil
			return nil
		}
		if err != nil || !block {
			return err
		}
		pause(polls)
	}
}

// NewRequest returns a request for work of the caller's own, to wait for along with others. The
// first call of complete, from any goroutine, completes it with that outcome.
//
// It stands for MPI_Grequest_start and MPI_Grequest_complete.
func NewRequest() (r *Request, complete func(Status, error)) {
	var mu sync.Mutex
	var outcome Status
	var failure error
	done := false
	r = composite("NewRequest", func() (Status, bool, error) {
		progressSource{}.Advance() // the work may depend on another rank, and that on our requests
		mu.Lock()
		defer mu.Unlock()
		return outcome, done, failure
	})
	return r, func(status Status, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !done {
			outcome, failure, done = status, err, true
		}
	}
}
