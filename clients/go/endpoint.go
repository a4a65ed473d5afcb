package aegrpc

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const maxMessageBytes = 64 << 20

// An Endpoint says how to reach a proxy or a sidecar. The zero value leaves it to the environment.
type Endpoint struct {
	// Address is HOST:PORT or unix:PATH.
	Address string

	// Token goes with every call.
	Token string

	// TokenFile holds the token if Token is empty. It may be replaced while the client runs.
	TokenFile string

	// CAFile holds PEM certificates to trust in place of the system's. It implies TLS.
	CAFile string

	// TLS is on by default unless the address is on this machine, so that the token crosses the
	// network in clear only for a caller who asks for that, as behind a mesh that encrypts.
	TLS *bool
}

// dial fills in what is left out from the variables whose names begin with prefix, and opens a channel.
func (e Endpoint) dial(prefix string, options []grpc.DialOption) (*grpc.ClientConn, error) {
	e.Address = strings.TrimSpace(e.Address)
	e.CAFile = cmp.Or(e.CAFile, os.Getenv(prefix+"_CA_FILE"))
	e.TokenFile = cmp.Or(e.TokenFile, os.Getenv(prefix+"_TOKEN_FILE"))
	if e.TokenFile == "" {
		e.Token = cmp.Or(e.Token, os.Getenv(prefix+"_TOKEN"))
	}
	if e.TLS == nil {
		switch text := os.Getenv(prefix + "_TLS"); strings.ToLower(text) {
		case "":
			e.TLS = new(e.CAFile != "" || !isLocal(e.Address))
		case "1", "true":
			e.TLS = new(true)
		case "0", "false":
			e.TLS = new(false)
		default:
			return nil, fmt.Errorf("%s_TLS is %q: set it to 1 or 0", prefix, text)
		}
	}
	transport, err := e.transport()
	if err != nil {
		return nil, err
	}
	token, err := newToken(e.Token, e.TokenFile)
	if err != nil {
		return nil, err
	}
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(token),
		grpc.WithChainUnaryInterceptor(token.repeatIfRotated),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithDisableServiceConfig(), // None from DNS, whose look-up can take seconds.
		// A server that has restarted must be found well within a lease.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
	if isLocal(e.Address) {
		defaults = append(defaults, grpc.WithNoProxy())
	}
	return grpc.NewClient(e.Address, append(defaults, options...)...)
}

func (e Endpoint) transport() (credentials.TransportCredentials, error) {
	if !*e.TLS {
		return insecure.NewCredentials(), nil
	}
	if e.CAFile == "" {
		return credentials.NewTLS(nil), nil
	}
	transport, err := credentials.NewClientTLSFromFile(e.CAFile, "")
	if err != nil {
		return nil, fmt.Errorf("the CA file %s cannot be used: %w", e.CAFile, err)
	}
	return transport, nil
}

// isLocal reports whether a gRPC address never leaves this machine.
func isLocal(address string) bool {
	if strings.HasPrefix(address, "unix:") {
		return true
	}
	// Anything but HOST:PORT, such as a resolver's scheme, could name another host.
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return false
	}
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}
