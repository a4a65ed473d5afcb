package aegrpc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A token is a fixed bearer token, or the one that a file holds at the time of each call.
type token struct {
	file string

	mu   sync.Mutex
	last string
}

func newToken(value, file string) (*token, error) {
	if value = strings.TrimSpace(value); value != "" || file == "" {
		return &token{last: value}, checkToken(value)
	}
	value, err := readToken(file)
	return &token{file: file, last: value}, err
}

func readToken(file string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("the token file cannot be read: %w", err)
	}
	value := strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF"))
	if value == "" {
		return "", fmt.Errorf("the token file %s is empty", file)
	}
	return value, checkToken(value)
}

func checkToken(value string) error {
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
		return errors.New("a token can hold only printable ASCII characters")
	}
	return nil
}

// current keeps to the last token while the file is missing or empty, as when it is being replaced.
func (t *token) current() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.file != "" {
		if value, err := readToken(t.file); err == nil {
			t.last = value
		}
	}
	return t.last
}

func (t *token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if value := t.current(); value != "" {
		return map[string]string{"authorization": "Bearer " + value}, nil
	}
	return nil, nil
}

// RequireTransportSecurity leaves that choice to the Endpoint.
func (t *token) RequireTransportSecurity() bool { return false }

// repeatIfRotated saves a call, such as a long wait for a lease, whose token was replaced under it.
func (t *token) repeatIfRotated(ctx context.Context, method string, request, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	sent := t.current()
	err := invoke(ctx, method, request, reply, conn, options...)
	if status.Code(err) == codes.Unauthenticated && !needsLogin(err) && t.current() != sent {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	return err
}
