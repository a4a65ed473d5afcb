package aegrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/ae-grpc/ae-grpc/clients/go/aegrpcpb"
)

const (
	// How often a waiting worker hears from the proxy what is holding the experiment up.
	maxWait = 15 * time.Second
	// How long a worker that is told to stop goes on trying to hand a result or a candidate back.
	partingTime = 10 * time.Second
)

// A Worker leases candidates, evaluates them and records the results, beside any number of others.
// It waits through pauses, rate limits and restarts of the proxy.
type Worker struct {
	// Experiment is the full name of the one experiment to serve. Give this or Labels.
	Experiment string

	// Labels has the worker serve every experiment that has all of them, now or later.
	Labels map[string]string

	// Evaluate scores a candidate.
	Evaluate Evaluator

	// Slots is how many candidates are evaluated at once; by default, one.
	Slots int

	// Name is what operators see; by default, the host's name and the process's ID.
	Name string

	// LeaseDuration is how long the proxy waits for this worker if it falls silent; by default,
	// the proxy chooses. Leases are renewed, so an evaluation may take longer.
	LeaseDuration time.Duration

	// Logger takes receipts and notices; by default, [slog.Default].
	Logger *slog.Logger
}

// A fatalError ends the worker, since no other candidate would fare better.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// Run works until the experiment or the context ends, and returns nil for either. Evaluations in
// hand are then cancelled and their candidates released, and finished results are still recorded.
// It returns an error for what waiting cannot cure, such as a token that is refused.
func (w Worker) Run(ctx context.Context, proxy pb.ProxyServiceClient) error {
	switch {
	case (w.Experiment == "") == (len(w.Labels) == 0):
		return errors.New("a Worker needs either an Experiment or Labels")
	case w.Evaluate == nil:
		return errors.New("a Worker needs an Evaluate function")
	case w.Slots < 0 || w.LeaseDuration < 0:
		return errors.New("a Worker's Slots and LeaseDuration cannot be negative")
	}
	host, _ := os.Hostname()
	w.Name = cmp.Or(w.Name, fmt.Sprintf("%s:%d", host, os.Getpid()))
	w.Logger = cmp.Or(w.Logger, slog.Default())
	w.Slots = cmp.Or(w.Slots, 1)

	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	parting, leave := context.WithCancel(context.WithoutCancel(ctx))
	defer leave()
	context.AfterFunc(working, func() {
		sleep(parting, partingTime)
		leave()
	})

	r := &run{Worker: w, proxy: proxy, stop: stop, parting: parting, busy: make(chan struct{}, w.Slots)}
	err := r.serve(working)
	r.inHand.Wait() // After an error in leasing these go on, since they are paid for.
	if fatal, ok := errors.AsType[fatalError](context.Cause(working)); ok {
		return fatal.error
	}
	return err
}

// A run is the state of one call of Run.
type run struct {
	Worker
	proxy   pb.ProxyServiceClient
	stop    context.CancelCauseFunc
	parting context.Context // Outlasts the work by partingTime.
	busy    chan struct{}   // Holds a value for each slot that is in use.
	inHand  sync.WaitGroup
	rest    rest
}

func (r *run) serve(ctx context.Context) error {
	request := &pb.LeaseProgramsRequest{
		Parent: r.Experiment, Labels: r.Labels, Worker: r.Name,
		MaxWait: durationpb.New(maxWait), WaitWhilePaused: true,
	}
	if r.LeaseDuration > 0 {
		request.LeaseDuration = durationpb.New(r.LeaseDuration)
	}
	for notice := ""; r.waitForSlot(ctx) && r.rest.wait(ctx); {
		request.MaxPrograms = int32(cap(r.busy) - len(r.busy))
		lease, err := retry(ctx, r.Logger, r.proxy.LeasePrograms, request)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			if err = explain("leasing", err); refused(err) {
				r.stop(nil)
			}
			return err
		}
		if lease.Notice != "" && lease.Notice != notice {
			r.Logger.Warn(lease.Notice)
		}
		notice = lease.Notice
		if lease.Outcome == pb.LeaseProgramsResponse_OUTCOME_ENDED {
			r.stop(nil)
		}
		for _, program := range lease.Programs {
			r.busy <- struct{}{}
			r.inHand.Go(func() {
				r.carryOut(ctx, program, lease.LeaseDuration.AsDuration())
				<-r.busy
			})
		}
	}
	return nil
}

// waitForSlot reports whether one is free. It stays so, since only serve fills them.
func (r *run) waitForSlot(ctx context.Context) bool {
	select {
	case r.busy <- struct{}{}:
		<-r.busy
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A rest keeps a worker that is broken from taking and returning candidates in a tight loop.
type rest struct {
	mu       sync.Mutex
	failures int
	until    time.Time
}

// begin counts slots that fail together as one failure.
func (r *rest) begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Until(r.until) <= 0 {
		r.failures++
		r.until = time.Now().Add(delay(r.failures, time.Second, time.Minute))
	}
}

func (r *rest) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = 0
}

func (r *rest) wait(ctx context.Context) bool {
	r.mu.Lock()
	left := time.Until(r.until)
	r.mu.Unlock()
	return sleep(ctx, left)
}
