package dist

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"time"
)

// Main calls [Init], run and [Finalize], and returns if all succeed. If one fails,
// or run panics, Main prints the message with the rank and host, and ends the
// whole job with exit code 1. Of the ranks on a node only the first to fail prints.
//
// Main does not cancel ctx on SIGTERM: a job that is pre-empted must still be able
// to write a checkpoint.
func Main(run func(ctx context.Context, world *Group) error, opts ...Option) {
	ctx := context.Background()
	world, err := Init(ctx, opts...)
	if err != nil {
		abort(err.Error())
	}
	returned := false
	defer func() {
		if p := recover(); p != nil {
			abort(fmt.Sprintf("panic: %v\n\n%s", p, debug.Stack()))
		} else if !returned {
			abort("run ended its goroutine without returning")
		}
	}()
	err = run(ctx, world)
	returned = true
	if err == nil && World() != nil { // run may have finalized
		err = Finalize()
	}
	if err != nil {
		abort(err.Error())
	}
}

// abort prints message and ends the job.
func abort(message string) {
	lifecycle.Lock() // for good: nothing may unmap the board now
	j, rank := unfinalized, launchedRank()
	if j != nil && j.backend != nil {
		rank = j.backend.Place().Rank
	}
	if j != nil && j.world != nil && !j.world.board.SpeakFirst() {
		// The first to fail is ending the job. Our exit must not cut its message off.
		time.Sleep(2 * time.Second)
		os.Exit(1)
	}
	fmt.Fprintf(os.Stderr, "rank %d (%s): %s\n", rank, hostname(), message)
	if j != nil && j.backend != nil && j.backend.Place().Size > 1 {
		j.backend.Abort(1)
	}
	os.Exit(1)
}
