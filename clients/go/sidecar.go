package aegrpc

import (
	"cmp"
	"context"
	"errors"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/ae-grpc/ae-grpc/clients/go/aegrpcpb"
)

// A Sidecar is a connection to `ae sidecar`, which runs one task's candidates confined.
type Sidecar struct {
	conn *grpc.ClientConn
}

// DialSidecar returns a client of the sidecar, which connects at its first call. What the endpoint
// leaves out comes from AE_SIDECAR, AE_SIDECAR_TOKEN and so on, as for [Dial].
func DialSidecar(endpoint Endpoint, options ...grpc.DialOption) (*Sidecar, error) {
	if endpoint.Address = cmp.Or(endpoint.Address, os.Getenv("AE_SIDECAR")); endpoint.Address == "" {
		return nil, errors.New("the sidecar has no address: set AE_SIDECAR to unix:PATH or HOST:PORT")
	}
	conn, err := endpoint.dial("AE_SIDECAR", options)
	if err != nil {
		return nil, err
	}
	return &Sidecar{conn}, nil
}

// Evaluate is an [Evaluator]. A worker waits for a sidecar that is down, and ends if the
// sidecar refuses it or cannot use its task.
func (s *Sidecar) Evaluate(ctx context.Context, program *pb.AlphaEvolveProgram) (*pb.Result, error) {
	response, err := pb.NewEvaluatorServiceClient(s.conn).EvaluateProgram(ctx, &pb.EvaluateProgramRequest{Program: program})
	if err == nil {
		return response.Result, nil
	}
	err = explain("calling the sidecar at "+s.conn.Target(), err)
	if code := status.Code(err); refused(err) || code == codes.Unimplemented || code == codes.FailedPrecondition {
		return nil, fatalError{err}
	}
	return nil, err
}

// Close ends the connection, and any evaluations on it.
func (s *Sidecar) Close() error {
	return s.conn.Close()
}
