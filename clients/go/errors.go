package aegrpc

import (
	"fmt"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/ae-grpc/ae-grpc/clients/go/aegrpcpb"
)

// Quotas refill by the minute, and a much longer wait could outlast a candidate's lock.
const maxRetryDelay = 2 * time.Minute

// Reason returns why a call failed, to be matched in place of the error's text.
func Reason(err error) pb.ErrorReason {
	return pb.ErrorReason(pb.ErrorReason_value[errorInfo(err).GetReason()])
}

func errorInfo(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == "ae-grpc" {
			return info
		}
	}
	return nil
}

// explain adds to an error what was being done, and the remedy that the server gave.
func explain(doing string, err error) error {
	if remedy := errorInfo(err).GetMetadata()["remedy"]; remedy != "" {
		return fmt.Errorf("%s: %w %s", doing, err, remedy)
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// needsLogin reports whether it is Google that refuses the proxy, which its operator can cure.
func needsLogin(err error) bool {
	return Reason(err) == pb.ErrorReason_ERROR_REASON_BAD_CREDENTIALS
}

// refused reports whether the caller may not make this call, now or later.
func refused(err error) bool {
	code := status.Code(err)
	return (code == codes.Unauthenticated || code == codes.PermissionDenied) && !needsLogin(err)
}

// gone reports whether a candidate's experiment was deleted, or has lost a label that the token is
// bound to. That is no reason for a worker to leave its other experiments.
func gone(err error) bool {
	return status.Code(err) == codes.NotFound || Reason(err) == pb.ErrorReason_ERROR_REASON_OUT_OF_SCOPE
}

// transient reports whether the same call may succeed later, and the least time to wait for that.
func transient(err error) (wait time.Duration, ok bool) {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled: // A server that stops may cancel.
		return 0, true
	case codes.ResourceExhausted:
		for _, detail := range status.Convert(err).Details() {
			if info, ok := detail.(*errdetails.RetryInfo); ok {
				return min(info.RetryDelay.AsDuration(), maxRetryDelay), true
			}
		}
	}
	switch Reason(err) {
	case pb.ErrorReason_ERROR_REASON_TOO_MANY_WAITERS,
		pb.ErrorReason_ERROR_REASON_UPSTREAM_QUOTA,
		pb.ErrorReason_ERROR_REASON_UPSTREAM_UNAVAILABLE:
		return 0, true
	}
	return 0, needsLogin(err)
}
