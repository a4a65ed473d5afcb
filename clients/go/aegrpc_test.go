package aegrpc

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/ae-grpc/ae-grpc/clients/go/aegrpcpb"
)

// What needs a proxy is in tests/polyglot, for every language alike.

func TestOnlyAnAddressOnThisMachineGoesWithoutTLS(t *testing.T) {
	for address, want := range map[string]bool{
		"unix:/run/ae.sock": true, "127.0.0.1:1": true, "[::1]:1": true, "LocalHost:1": true,
		"proxy.example:1": false, "192.0.2.1:1": false, "localhost.example:1": false,
		"127.0.0.1.example:1": false, "dns:///localhost:1": false, "localhost:1@proxy.example": false,
	} {
		if got := isLocal(address); got != want {
			t.Errorf("isLocal(%q) = %v", address, got)
		}
	}
}

func TestAnyOutputCanBeAFailure(t *testing.T) {
	result := Failure("first \xff" + strings.Repeat("é", 1<<20) + " last")
	encoded, err := proto.Marshal(result)
	if err != nil || len(encoded) > 1<<20 {
		t.Errorf("it takes %d bytes, with the error %v", len(encoded), err)
	}
	if !strings.HasPrefix(result.Failure, "first") || !strings.HasSuffix(result.Failure, "last") {
		t.Error("it lost an end")
	}
}

// An endlessProxy always has a candidate, unless it has an error.
type endlessProxy struct {
	pb.ProxyServiceClient
	err    error
	leases int
}

func (p *endlessProxy) LeasePrograms(context.Context, *pb.LeaseProgramsRequest, ...grpc.CallOption) (*pb.LeaseProgramsResponse, error) {
	p.leases++
	return &pb.LeaseProgramsResponse{Programs: []*pb.AlphaEvolveProgram{{}}, LeaseDuration: durationpb.New(time.Minute)}, p.err
}

func (p *endlessProxy) ReleaseLease(context.Context, *pb.ReleaseLeaseRequest, ...grpc.CallOption) (*pb.ReleaseLeaseResponse, error) {
	return nil, nil
}

func TestAWorkerPacesItselfOverTenMinutesOfAFakeClock(t *testing.T) {
	limited, _ := status.New(codes.ResourceExhausted, "").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Minute)})
	worker := Worker{
		Experiment: "any", Logger: slog.New(slog.DiscardHandler),
		Evaluate: func(context.Context, *pb.AlphaEvolveProgram) (*pb.Result, error) { return nil, errors.New("broken") },
	}
	for name, each := range map[string]struct {
		err         error
		least, most int
	}{"broken": {nil, 15, 26}, "rate-limited": {limited.Err(), 10, 10}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			proxy := &endlessProxy{err: each.err}
			if err := worker.Run(ctx, proxy); err != nil || proxy.leases < each.least || proxy.leases > each.most {
				t.Errorf("a %s worker leased %d times, and returned %v", name, proxy.leases, err)
			}
		})
	}
}
