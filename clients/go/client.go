// Package aegrpc connects to an ae-grpc proxy, and runs workers that score its candidates.
// The messages and stubs are in the package aegrpcpb.
package aegrpc

import (
	"cmp"
	_ "embed"
	"errors"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	pb "github.com/ae-grpc/ae-grpc/clients/go/aegrpcpb"
)

// ServiceConfig holds each method's deadline and retries, as all of the proxy's clients have them.
//
//go:embed aegrpcpb/service_config.json
var ServiceConfig string

// A Client calls ProxyService. It is safe for concurrent use.
type Client struct {
	pb.ProxyServiceClient

	// Conn serves the proxy's other services, as in aegrpcpb.NewSessionServiceClient(client.Conn).
	Conn *grpc.ClientConn
}

// Dial returns a client of the proxy, which connects at its first call. What the endpoint leaves
// out comes from AE_PROXY, AE_PROXY_TOKEN, AE_PROXY_TOKEN_FILE, AE_PROXY_TLS and AE_PROXY_CA_FILE.
func Dial(endpoint Endpoint, options ...grpc.DialOption) (*Client, error) {
	if endpoint.Address = cmp.Or(endpoint.Address, os.Getenv("AE_PROXY")); endpoint.Address == "" {
		return nil, errors.New("the proxy has no address: set AE_PROXY to HOST:PORT or unix:PATH")
	}
	defaults := []grpc.DialOption{
		grpc.WithDefaultServiceConfig(ServiceConfig),
		// A waiting call would not otherwise notice that the proxy's machine is gone.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute}),
	}
	conn, err := endpoint.dial("AE_PROXY", append(defaults, options...))
	if err != nil {
		return nil, err
	}
	return &Client{pb.NewProxyServiceClient(conn), conn}, nil
}

// Close ends the connection, and any calls on it.
func (c *Client) Close() error {
	return c.Conn.Close()
}
