// A worker for the experiment in os.Args[1].
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"syscall"
	"time"

	aegrpc "github.com/ae-grpc/ae-grpc/clients/go"
	pb "github.com/ae-grpc/ae-grpc/clients/go/aegrpcpb"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: worker EXPERIMENT")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Args[1]); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, experiment string) error {
	proxy, err := aegrpc.Dial(aegrpc.Endpoint{})
	if err != nil {
		return err
	}
	defer proxy.Close()
	worker := aegrpc.Worker{Experiment: experiment, Evaluate: evaluate, Name: "go"}
	if err := worker.Run(ctx, proxy); err != nil {
		return err
	}
	page, err := proxy.ListBestPrograms(ctx, &pb.ListBestProgramsRequest{Parent: experiment, PageSize: 1})
	for _, best := range page.GetPrograms() {
		fmt.Println(best.Program.Name, best.Measurements[0].GetValue())
	}
	return err
}

var assignment = regexp.MustCompile(`x = (-?[0-9.]+(?:e[-+]?[0-9]+)?)`)

// Replace this with your own. It scores how close the program's x is to pi.
func evaluate(_ context.Context, program *pb.AlphaEvolveProgram) (*pb.Result, error) {
	time.Sleep(500 * time.Millisecond) // In place of real work.
	match := assignment.FindStringSubmatch(program.Content.Files[0].Content)
	if match == nil {
		return aegrpc.Failure("the program sets no x"), nil
	}
	x, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		return aegrpc.Failure(err.Error()), nil
	}
	return aegrpc.Scores(map[string]float64{"score": -math.Abs(x - math.Pi)}), nil
}
