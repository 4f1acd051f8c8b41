// Package auth stores a server's access keys, and authenticates requests.
package auth

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Caller is who made a request. The zero value is anyone at a server that checks no signatures.
type Caller struct {
	Key
	// Region is the one that was signed for.
	Region string
}

// Limited reports whether the caller may only use certain images, or only its own MicroVMs.
func (c Caller) Limited() bool { return len(c.Images) > 0 || c.Confined }

// Lists reports whether the caller's key names an image.
func (c Caller) Lists(imageARN string) bool {
	return slices.Contains(c.Images, arn.ImageName(imageARN))
}

// SeesAllOf reports whether the caller may act on every MicroVM of an image, and see what they print and do.
func (c Caller) SeesAllOf(imageARN string) bool {
	return !c.Confined && (len(c.Images) == 0 || c.Lists(imageARN))
}

// ARN names the caller as AWS would.
func (c Caller) ARN() string {
	if c.Name == "" {
		return "arn:aws:iam::" + arn.LocalAccount + ":root"
	}
	return "arn:aws:iam::" + arn.LocalAccount + ":user/" + c.Name
}

// Owner names the caller to [connlimit.Authenticated].
func (c Caller) Owner() string {
	if c.ID == "" {
		return "callers with no key"
	}
	return "the key " + c.ID
}

// Body says how a route takes a request's body.
type Body struct {
	// MaxBuffered bounds a body that must be read before the request can be authenticated.
	MaxBuffered int64
	// Streamed authenticates a request without reading its body, if it declares the body's hash or UNSIGNED-PAYLOAD. A wrong
	// hash then fails the last read, so the route must not act before that read.
	Streamed bool
}

var errUnsigned = &sigv4.Error{Status: http.StatusForbidden, Name: "InvalidSignatureException", Message: "This operation's body must be signed."}

var errSignedAsEmpty = &sigv4.Error{
	Status: http.StatusForbidden, Name: "InvalidSignatureException",
	Message: "The request was signed as if it had no body, as `curl -T` does. Add the header " + sigv4.PayloadHeader + ": " + sigv4.UnsignedPayload + ".",
}

// Authenticate verifies a request, and replaces its body. A refusal is a [*sigv4.Error], or [fault.Throttled].
func (k *Keys) Authenticate(r *http.Request, body Body) (Caller, error) {
	claim, err := sigv4.Parse(r)
	if err != nil {
		return Caller{}, err
	}
	if err := claim.Check(sigv4.LambdaService, time.Now()); err != nil {
		return Caller{}, err
	}
	key, err := k.find(claim.AccessKeyID)
	if errors.Is(err, fs.ErrNotExist) {
		err = sigv4.ErrUnknownKey
	}
	if err == nil {
		err = verify(r, claim, key.Secret, body)
	}
	if err != nil {
		return Caller{}, err
	}
	return Caller{key.Key, claim.Region}, nil
}

func verify(r *http.Request, claim *sigv4.Claim, secret string, body Body) error {
	if claim.Payload != "" {
		if err := claim.Verify(secret, claim.Payload); err != nil {
			return err
		}
		if claim.Payload != sigv4.UnsignedPayload {
			r.Body = sigv4.Checked(r.Body, claim.Payload)
		}
		if body.Streamed {
			return nil
		}
	}
	data, err := buffer(r, body)
	switch {
	case err != nil:
		return err
	case claim.Payload == sigv4.UnsignedPayload && len(data) > 0:
		return errUnsigned
	case claim.Payload != "":
		return nil
	case len(data) == 0 && claim.Verify(secret, sigv4.UnsignedPayload) == nil: // some presigners use it without declaring it
		return nil
	}
	err = claim.Verify(secret, sigv4.Hash(data))
	if err != nil && body.Streamed && claim.Verify(secret, sigv4.Hash(nil)) == nil {
		return errSignedAsEmpty
	}
	return err
}

func buffer(r *http.Request, body Body) ([]byte, error) {
	limit := body.MaxBuffered
	tooLarge := &sigv4.Error{
		Status: http.StatusRequestEntityTooLarge, Name: "RequestEntityTooLargeException", Message: fmt.Sprintf("The request body is larger than %d bytes", limit),
	}
	if body.Streamed {
		tooLarge.Message += fmt.Sprintf(". To send more, sign the header %s with the value %s, or with the body's SHA-256.", sigv4.PayloadHeader, sigv4.UnsignedPayload)
	}
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	data, err := connlimit.ReadAll(r, limit+1)
	switch {
	case int64(len(data)) > limit:
		return nil, tooLarge
	case errors.Is(err, sigv4.ErrWrongPayload), fault.Throttled.Has(err):
		return nil, err
	case err != nil:
		return nil, &sigv4.Error{Status: http.StatusRequestTimeout, Name: "RequestTimeoutException", Message: "The request body did not arrive whole and in time."}
	}
	r.Body = io.NopCloser(bytes.NewReader(data))
	return data, nil
}
