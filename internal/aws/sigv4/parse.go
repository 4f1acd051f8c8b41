// Package sigv4 verifies AWS Signature Version 4, in a header or in a
// presigned URL. AWS's SDK only signs, and exports none of the steps.
//
// https://docs.aws.amazon.com/IAM/latest/UserGuide/reference_sigv-create-signed-request.html
package sigv4

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// LambdaService is the name that requests to the API are signed for.
const LambdaService = "lambda"

const (
	algorithm  = "AWS4-HMAC-SHA256"
	timeLayout = "20060102T150405Z"
	terminator = "aws4_request"
	// maxExpiry is the longest that a presigned URL lasts.
	maxExpiry = 7 * 24 * time.Hour
	// maxSignedHeaders is more than net/http lets a request have. A longer list would take many times its length in memory.
	maxSignedHeaders = 1000

	// PayloadHeader declares the body's hash, so that the signature can be checked before the body is read.
	PayloadHeader = "X-Amz-Content-Sha256"
	// UnsignedPayload stands in for the hash of a body that is not signed.
	UnsignedPayload = "UNSIGNED-PAYLOAD"
)

// Error is a refusal, with AWS's status and name for it.
type Error struct {
	Status        int
	Name, Message string
}

func (e *Error) Error() string { return e.Message }

// ErrUnknownKey is an access key that does not exist, or no longer does.
var ErrUnknownKey = &Error{http.StatusForbidden, "UnrecognizedClientException", "The security token included in the request is invalid."}

// ErrMissing is a request with no signature.
var ErrMissing = &Error{http.StatusForbidden, "MissingAuthenticationTokenException", "Missing Authentication Token"}

func incomplete(format string, args ...any) error {
	return &Error{http.StatusBadRequest, "IncompleteSignatureException", fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return &Error{http.StatusForbidden, "InvalidSignatureException", fmt.Sprintf(format, args...)}
}

// Claim is a request's parsed signature. Do not trust any of it until [Claim.Verify] has passed.
type Claim struct {
	AccessKeyID, Region, Service string
	// Payload is the declared hash of the body, UnsignedPayload, or empty.
	Payload string

	request   *http.Request
	query     url.Values
	signedAt  time.Time
	expiry    time.Duration // zero unless presigned
	headers   []string
	signature string
}

var (
	credentialForm = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([^/]{1,128})/(\d{8})/([a-z0-9-]{1,32})/([a-z0-9-]{1,64})/` + terminator + `$`)
	})
	hashForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-f]{64}$`) })
)

// fields are the parts of a signature, as text.
type fields struct{ algorithm, credential, headers, signature, date string }

// Parse reads a request's signature, and not its body. It fails with an [*Error].
func Parse(r *http.Request) (*Claim, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil { // what a handler would drop must not pass unsigned
		return nil, incomplete("The query string is malformed.")
	}
	c := &Claim{request: r, query: query, Payload: r.Header.Get(PayloadHeader)}
	var f fields
	switch given, presigned := r.Header.Values("Authorization"), query.Has("X-Amz-Signature"); {
	case len(given) == 0 && !presigned:
		return nil, ErrMissing
	case len(given)+len(query["X-Amz-Signature"]) > 1:
		return nil, incomplete("A request may have only one signature.")
	case presigned:
		f = fields{query.Get("X-Amz-Algorithm"), query.Get("X-Amz-Credential"), query.Get("X-Amz-SignedHeaders"), query.Get("X-Amz-Signature"), query.Get("X-Amz-Date")}
		seconds, err := strconv.ParseUint(query.Get("X-Amz-Expires"), 10, 31)
		c.expiry = time.Duration(seconds) * time.Second
		if err != nil || c.expiry == 0 || c.expiry > maxExpiry {
			return nil, incomplete("X-Amz-Expires must be from 1 to %.0f seconds.", maxExpiry.Seconds())
		}
		if c.Payload == "" {
			c.Payload = query.Get(PayloadHeader)
		}
		query.Del("X-Amz-Signature")
	default:
		f = headerFields(given[0], r.Header)
	}
	if err := c.fill(f); err != nil {
		return nil, err
	}
	return c, nil
}

func headerFields(authorization string, header http.Header) (f fields) {
	f.date = header.Get("X-Amz-Date")
	if date, err := http.ParseTime(header.Get("Date")); f.date == "" && err == nil {
		f.date = date.UTC().Format(timeLayout)
	}
	f.algorithm, authorization, _ = strings.Cut(authorization, " ")
	for part := range strings.SplitSeq(authorization, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(part), "="); name {
		case "Credential":
			f.credential = value
		case "SignedHeaders":
			f.headers = value
		case "Signature":
			f.signature = value
		}
	}
	return f
}

func (c *Claim) fill(f fields) (err error) {
	if strings.Count(f.headers, ";") >= maxSignedHeaders {
		return incomplete("'SignedHeaders' may have at most %d names.", maxSignedHeaders)
	}
	scope := credentialForm().FindStringSubmatch(f.credential)
	c.headers, c.signature = strings.Split(f.headers, ";"), f.signature
	c.signedAt, err = time.Parse(timeLayout, f.date)
	switch {
	case f.algorithm != algorithm:
		return incomplete("Unsupported AWS 'algorithm': only %s is supported.", algorithm)
	case scope == nil:
		return incomplete("Credential must have exactly 5 slash-delimited elements, e.g. keyid/date/region/service/term.")
	case !hashForm().MatchString(f.signature):
		return incomplete("The signature requires a 'Signature' parameter of 64 hexadecimal digits.")
	case err != nil:
		return incomplete("The signature requires an 'X-Amz-Date' in ISO-8601 'basic format', or a 'Date' header.")
	case !slices.Contains(c.headers, "host"):
		return incomplete("'Host' or ':authority' must be a 'SignedHeader' in the AWS Authorization.")
	// A repeat would let a small request cost the hashing of a huge one.
	case !slices.IsSorted(c.headers) || len(slices.Compact(slices.Clone(c.headers))) < len(c.headers) || f.headers != strings.ToLower(f.headers):
		return incomplete("'SignedHeaders' must be sorted and in lower case, with each name once.")
	case c.Payload != "" && c.Payload != UnsignedPayload && !hashForm().MatchString(c.Payload):
		return incomplete("%s must be a SHA-256 in hexadecimal, or %s.", PayloadHeader, UnsignedPayload)
	case scope[2] != c.signedAt.Format("20060102"):
		return invalid("Date in Credential scope does not match YYYYMMDD from ISO-8601 version of date from HTTP.")
	}
	c.AccessKeyID, c.Region, c.Service = scope[1], scope[3], scope[4]
	return nil
}
