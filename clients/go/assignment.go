package aegrpc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/ae-grpc/ae-grpc/clients/go/aegrpcpb"
)

// carryOut takes one leased candidate to its receipt, or gives it back.
func (r *run) carryOut(ctx context.Context, program *pb.AlphaEvolveProgram, lease time.Duration) {
	log := r.Logger.With("program", program.Name)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	helpers.Go(func() { r.keepLease(ctx, log, program, lease, cancel) })

	// The candidate goes back at once, however long the evaluator takes to notice.
	released := make(chan struct{})
	keep := context.AfterFunc(ctx, func() {
		r.release(log, program)
		close(released)
	})
	result, err := r.Evaluate(ctx, program)
	if !keep() {
		<-released
		return
	}
	if ctx.Err() != nil { // The evaluator noticed first.
		r.release(log, program)
		return
	}
	if err == nil {
		err = r.record(log, program, result)
	}
	if err == nil {
		r.rest.reset()
		return
	}
	if fatal, ok := errors.AsType[fatalError](err); ok {
		r.stop(fatal)
	} else {
		log.Error("The candidate goes back unscored", "error", err)
		r.rest.begin()
	}
	cancel()
	r.release(log, program)
}

// keepLease renews until the lease is lost. The evaluation then goes on, as it may still be first.
func (r *run) keepLease(ctx context.Context, log *slog.Logger, program *pb.AlphaEvolveProgram, lease time.Duration, cancel func()) {
	request := &pb.RenewLeaseRequest{Name: program.Name, LockToken: program.LockToken}
	for sleep(ctx, lease/3) {
		renewal, err := retry(ctx, log, r.proxy.RenewLease, request)
		switch {
		case ctx.Err() != nil:
		case renewal.GetCancel() || gone(err):
			log.Info("The experiment is stopped or out of reach, so the evaluation is cancelled")
			cancel()
		case refused(err):
			r.stop(fatalError{explain("renewing a lease", err)})
		case Reason(err) == pb.ErrorReason_ERROR_REASON_LEASE_LOST:
			log.Warn("The lease is lost, but a result is still welcome")
			return
		case err != nil:
			log.Warn("The lease was not renewed", "error", err)
		}
	}
}

func (r *run) record(log *slog.Logger, program *pb.AlphaEvolveProgram, result *pb.Result) error {
	if result == nil {
		return errors.New("the evaluator returned neither a result nor an error")
	}
	result = proto.CloneOf(result) // An evaluator may return the same one to every slot.
	result.Program, result.LockToken = program.Name, program.LockToken
	experiment, _, _ := strings.Cut(program.Name, "/alphaEvolvePrograms/")
	response, err := retry(r.parting, log, r.proxy.RecordEvaluations,
		&pb.RecordEvaluationsRequest{Parent: experiment, Results: []*pb.Result{result}})
	switch {
	case gone(err):
		log.Warn("The experiment is out of reach, so the result is dropped", "error", err)
		return nil
	case refused(err):
		return fatalError{explain("recording", err)}
	case err != nil:
		return explain("recording", err)
	}
	for _, receipt := range response.Receipts {
		switch {
		case receipt.Outcome == pb.Receipt_OUTCOME_INVALID:
			return fmt.Errorf("the proxy refused the result: %s", receipt.Message)
		case receipt.Message != "":
			log.Warn(receipt.Message, "outcome", receipt.Outcome)
		default:
			log.Info("Recorded", "outcome", receipt.Outcome)
		}
	}
	return nil
}

func (r *run) release(log *slog.Logger, program *pb.AlphaEvolveProgram) {
	ctx, cancel := context.WithTimeout(r.parting, partingTime)
	defer cancel()
	request := &pb.ReleaseLeaseRequest{Name: program.Name, LockToken: program.LockToken}
	if _, err := retry(ctx, log, r.proxy.ReleaseLease, request); err != nil {
		log.Warn("The lease was not released, and will run out", "error", err)
	}
}
