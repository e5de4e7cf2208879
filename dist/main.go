package dist

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
)

// inMain says that Main is running, and will print an error that run returns.
var inMain atomic.Bool

// Main calls [Init], run and [Finalize], and returns if all succeed. If one fails,
// or run panics, Main prints the message with the rank and host, and ends the
// whole job with exit code 1, under any launcher or none. Only the first rank to fail
// prints, unless run has called Finalize.
//
// Main does not cancel ctx on SIGTERM: a job that is pre-empted must still be able
// to write a checkpoint.
func Main(run func(ctx context.Context, world *Group) error, opts ...Option) {
	inMain.Store(true)
	defer inMain.Store(false)
	ctx := context.Background()
	world, err := Init(ctx, opts...)
	if err != nil {
		abort(err)
	}
	returned := false
	defer func() {
		if p := recover(); p != nil {
			abort(fmt.Errorf("panic: %v\n\n%s", p, debug.Stack()))
		} else if !returned {
			abort(errors.New("run ended its goroutine without returning"))
		}
	}()
	err = run(ctx, world)
	returned = true
	if err == nil && World() != nil { // run may have finalized
		err = finalize(true)
	}
	if err != nil {
		abort(err)
	}
	latest.Load().PrintFlightRecords()
}

// abort prints why this rank has failed, unless another is first, and ends the job.
func abort(cause error) {
	lifecycle.Lock() // for good: nothing may unmap the table now
	current.Abort(cause)
}
