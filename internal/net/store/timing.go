package store

import (
	"context"
	"time"
)

// grace is how long a failure may take to reach all ranks.
const grace = 2 * time.Second

// extend returns a context that ends overtime after ctx, with the same cause.
func extend(ctx context.Context, overtime time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(overtime):
			cancel(context.Cause(ctx))
		case <-longer.Done():
		}
	})
	return longer, func() {
		stop()
		cancel(nil)
	}
}

// A backoff spaces attempts so that the wait is a small share of the time spent.
type backoff struct{ last time.Duration }

func (b *backoff) pause(ctx context.Context) error {
	b.last = min(b.last+b.last/4+200*time.Microsecond, 250*time.Millisecond)
	select {
	case <-time.After(b.last):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
