// A service outside the repository, which scores through a sidecar. Its argument is its options.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"

	aegrpc "github.com/ae-grpc/ae-grpc/clients/go"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	proxy, err := aegrpc.Dial(aegrpc.Endpoint{})
	check(err)
	defer proxy.Close()
	sidecar, err := aegrpc.DialSidecar(aegrpc.Endpoint{})
	check(err)
	defer sidecar.Close()

	worker := aegrpc.Worker{Evaluate: sidecar.Evaluate}
	check(json.Unmarshal([]byte(os.Args[1]), &worker))
	check(worker.Run(ctx, proxy))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
