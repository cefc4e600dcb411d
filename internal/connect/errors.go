package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A HopError says that the cluster is out of reach, and at which hop.
type HopError struct{ message string }

func (e *HopError) Error() string { return e.message }

func hopErrorf(format string, args ...any) *HopError {
	return &HopError{fmt.Sprintf(format, args...)}
}

// Unreachable returns the failed hop if err means that the cluster as a whole
// cannot be used, and nil if the server answered about one request.
func (c *Client) Unreachable(err error) *HopError {
	var (
		hop       *HopError
		answered  apierrors.APIStatus
		transport *url.Error
		untrusted *tls.CertificateVerificationError
	)
	switch {
	case err == nil:
		return nil
	case errors.As(err, &hop):
		return hop
	case apierrors.IsUnauthorized(err):
		return hopErrorf("the API server %s refused the token or client certificate (401 Unauthorized); renew it in the kubeconfig", c.route)
	case errors.As(err, &answered):
		return nil
	case errors.As(err, &untrusted):
		return hopErrorf("the API server %s is not trusted: %v; check certificate-authority and tls-server-name in the kubeconfig", c.route, untrusted.Err)
	case errors.Is(err, context.DeadlineExceeded):
		return hopErrorf("the API server %s did not answer in time", c.route)
	case !errors.As(err, &transport):
		return nil
	case strings.HasPrefix(transport.Err.Error(), "getting credentials"):
		return c.pluginError(transport.Err)
	}
	return hopErrorf("cannot reach the API server %s: %v", c.route, rootCause(err))
}

// Essential is for the error of a request that any working server answers. A
// gateway's error then means that the cluster is out of reach, and not one API.
func (c *Client) Essential(err error) error {
	var answered apierrors.APIStatus
	if errors.As(err, &answered) && answered.Status().Code >= http.StatusBadGateway {
		code := int(answered.Status().Code)
		return hopErrorf("the API server %s, or a load balancer in front of it, answers %d %s", c.route, code, http.StatusText(code))
	}
	return err
}

// rootCause drops the addresses and ports that would make each retry's message differ.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
