package launch

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/nodelauncher"
)

// A RankError describes the rank whose failure ended a job. Find it with errors.As.
//
//	Rank     int
//	Host     string
//	ExitCode int            // as a shell gives it: 128 plus the number for a signal
//	Signal   syscall.Signal // 0 if the rank exited
//	Message  string         // under Spawn, the text of its error or panic
//	Lost     int            // a rank that it had lost before it failed, or -1
//	Log      string         // the file with its output, under Config.LogDir
type RankError = launcher.RankError

// Run starts this node's ranks of a program, with the variables that torchrun would
// give them, and returns when the job has ended on all nodes. Rank 0 gets the
// standard input. If ctx ends, the job is stopped and the error is ctx's cause.
func Run(ctx context.Context, cfg Config, program string, args ...string) error {
	return named(nodelauncher.Run(ctx, cfg.internal(), program, args...))
}

func named(err error) error {
	if err != nil {
		return fmt.Errorf("launch: %w", err)
	}
	return nil
}
