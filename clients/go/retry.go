package aegrpc

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
)

// retry repeats a call for as long as its errors are transient, and says so once a minute.
func retry[Request, Response any](ctx context.Context, log *slog.Logger,
	call func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (Response, error) {
	var told time.Time
	for failures := 1; ; failures++ {
		// A call that waited for the connection would be silent about a wrong address.
		response, err := call(ctx, request, grpc.WaitForReady(false))
		wait, ok := transient(err)
		if !ok || ctx.Err() != nil {
			return response, err
		}
		if time.Since(told) > time.Minute {
			told = time.Now()
			log.Warn("Still trying", "error", explain("calling the proxy", err))
		}
		if !sleep(ctx, wait+delay(failures, 100*time.Millisecond, 3*time.Second)) {
			return response, err
		}
	}
}

// delay is an exponential back-off with jitter, after that many failures in a row.
func delay(failures int, first, longest time.Duration) time.Duration {
	ceiling := min(longest, first<<min(failures-1, 16))
	return ceiling/2 + rand.N(ceiling/2)
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
