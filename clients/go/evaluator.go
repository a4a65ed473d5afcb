package aegrpc

import (
	"context"
	"maps"
	"slices"
	"strings"

	pb "github.com/ae-grpc/ae-grpc/clients/go/aegrpcpb"
)

// Well below the 1 MiB that a result may take, since a candidate can write any amount.
const maxFailureBytes = 100_000

// An Evaluator scores one candidate. It is called from as many goroutines as the worker has slots.
//
// Whatever a candidate can cause is a [Failure], which is recorded with a penalty. An error says
// that the worker itself is broken: the candidate goes back unscored, and the worker backs off.
// It must return soon after the context ends, and what it returns then is ignored.
type Evaluator func(ctx context.Context, program *pb.AlphaEvolveProgram) (*pb.Result, error)

// Scores returns the result of a candidate that ran, with each metric as it was measured.
func Scores(values map[string]float64) *pb.Result {
	result := &pb.Result{}
	for _, metric := range slices.Sorted(maps.Keys(values)) {
		result.Measurements = append(result.Measurements, &pb.Measurement{Metric: metric, Value: new(values[metric])})
	}
	return result
}

// Failure returns the result of a candidate that failed. The reason goes to the model, and may be
// a process's raw output: a long one loses its middle.
func Failure(reason string) *pb.Result {
	if len(reason) > maxFailureBytes {
		reason = reason[:maxFailureBytes/2] + "\n...\n" + reason[len(reason)-maxFailureBytes/2:]
	}
	return &pb.Result{Failure: strings.ToValidUTF8(reason, "\uFFFD")}
}
