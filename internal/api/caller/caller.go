// Package caller makes signed calls to sandpit's own routes, which no SDK knows.
package caller

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
)

const (
	// maxReplyBytes is beyond a full page of the longest log lines.
	maxReplyBytes   = 512 << 20
	maxRefusalBytes = 1 << 20
)

type Caller struct {
	// URL does not end with a slash.
	URL    string
	Region string
	// Credentials is nil for a server that checks no signature.
	Credentials aws.CredentialsProvider
	HTTP        aws.HTTPClient
}

// Payload is what a request carries. The zero value is nothing.
type Payload struct {
	Body io.Reader
	// Size is 0 for a Body of unknown length.
	Size int64
	// Hash is empty for a Body that is not signed.
	Hash   string
	Header http.Header
}

// Bytes returns a signed payload.
func Bytes(data []byte) Payload {
	return Payload{Body: bytes.NewReader(data), Size: int64(len(data)), Hash: sigv4.Hash(data)}
}

// JSON returns a signed payload.
func JSON(value any) (Payload, error) {
	data, err := json.Marshal(value)
	return Bytes(data), err
}

// Refusal is the server's own, and a [smithy.APIError].
type Refusal struct{ smithy.GenericAPIError }

// NewRefusal takes an error's name and message.
func NewRefusal(code, message string) *Refusal {
	return &Refusal{smithy.GenericAPIError{Code: code, Message: message}}
}

func (e *Refusal) Error() string {
	text := fmt.Sprintf("%s (%s)", e.Message, e.Code)
	switch e.Code {
	case "UnrecognizedClientException":
		return text + "\nSet AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to a key from `sandpit keys create` on the server, or name its profile with --aws-profile"
	case "AccessDeniedException":
		return text + "\n`sandpit keys list` on the server shows which images a key is limited to"
	}
	return text
}

// Call is Send for a reply in JSON. A nil reply is dropped.
func (c Caller) Call(ctx context.Context, method, path string, payload Payload, reply any) error {
	response, err := c.Send(ctx, method, path, payload)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if reply == nil {
		reply = &struct{}{}
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(reply) != nil {
		return cmp.Or(context.Cause(ctx), c.errStranger(response))
	}
	return nil
}

// Send takes a path below [wire.Prefix]. It fails with a [*Refusal] if the server refuses.
func (c Caller) Send(ctx context.Context, method, path string, payload Payload) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+wire.Prefix+path, payload.Body)
	if err != nil {
		return nil, err
	}
	request.ContentLength = payload.Size
	maps.Copy(request.Header, payload.Header)
	if err := c.sign(request, payload); err != nil {
		return nil, err
	}
	request.Header.Set("TE", "trailers") // not signed, since a proxy may drop it
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), c.unreachable(err))
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	return nil, c.refusalOf(response)
}

// refusalOf closes the reply.
func (c Caller) refusalOf(response *http.Response) error {
	defer response.Body.Close()
	var refusal struct{ Message string }
	code, _, _ := strings.Cut(response.Header.Get("X-Amzn-Errortype"), ":")
	if code == "" || json.NewDecoder(io.LimitReader(response.Body, maxRefusalBytes)).Decode(&refusal) != nil {
		return c.errStranger(response)
	}
	return NewRefusal(code, refusal.Message)
}

func (c Caller) sign(request *http.Request, payload Payload) error {
	if c.Credentials == nil {
		return nil
	}
	hash := cmp.Or(payload.Hash, sigv4.UnsignedPayload)
	if payload.Body == nil {
		hash = sigv4.Hash(nil)
	}
	request.Header.Set(sigv4.PayloadHeader, hash)
	keys, err := c.Credentials.Retrieve(request.Context())
	if err != nil {
		return fmt.Errorf("the key for %s could not be had: %w", c.URL, err)
	}
	return v4.NewSigner().SignHTTP(request.Context(), keys, request, hash, sigv4.LambdaService, c.Region, time.Now())
}

func (c Caller) errStranger(response *http.Response) error {
	return fmt.Errorf("%s answered %s, and not as a sandpit server would\nCheck --endpoint, and any proxy in front of the server", c.URL, response.Status)
}

func (c Caller) unreachable(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%s: %w\nIf the server's certificate is from a CA of your own, name that CA's file in AWS_CA_BUNDLE", c.URL, err)
	}
	return fmt.Errorf("%s cannot be reached: %w", c.URL, err)
}
