package control

import (
	"context"
	"errors"
	"fmt"
)

type untimedKey struct{}

// WithoutTimeout returns a context under which calls ignore their group's
// timeout. They still end with ctx, and when a peer is lost.
func WithoutTimeout(ctx context.Context) context.Context {
	if ctx == nil {
		return nil // for the call to report
	}
	return context.WithValue(ctx, untimedKey{}, true)
}

func untimed(ctx context.Context) bool { return ctx.Value(untimedKey{}) != nil }

var errNilContext = errors.New("the context is nil; pass context.Background() if you have none")

// ContextError returns nil if a call may start under ctx. Otherwise the error
// matches both ctx's error and its cause.
func ContextError(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); !errors.Is(cause, err) {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return context.Cause(ctx)
}
