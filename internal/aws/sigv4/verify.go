package sigv4

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/smithy-go/encoding/httpbinding"
)

// MaxSkew is how far a caller's clock may be from ours.
const MaxSkew = 5 * time.Minute

// ErrWrongPayload is a body that is not the one that was signed.
var ErrWrongPayload = invalid("The provided 'x-amz-content-sha256' header does not match what was computed.")

// Hash is the form in which a body is signed.
func Hash(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

// Check refuses a signature that is for another service or another time. The SDKs match these messages to correct their
// clocks.
func (c *Claim) Check(service string, now time.Time) error {
	stamp := func(t time.Time) string { return t.UTC().Format(timeLayout) }
	lasts := cmp.Or(c.expiry, MaxSkew)
	switch {
	case c.Service != service:
		return invalid("Credential should be scoped to correct service: '%s'.", service)
	case c.signedAt.After(now.Add(MaxSkew)):
		return invalid("Signature not yet current: %s is still later than %s (%s + %.0f min.)", stamp(c.signedAt), stamp(now.Add(MaxSkew)), stamp(now), MaxSkew.Minutes())
	case c.signedAt.Before(now.Add(-lasts)):
		return invalid("Signature expired: %s is now earlier than %s (%s - %.0f min.)", stamp(c.signedAt), stamp(now.Add(-lasts)), stamp(now), lasts.Minutes())
	}
	return nil
}

// Verify checks that the request was signed with the secret, for a body of that hash.
func (c *Claim) Verify(secret, payload string) error {
	for _, query := range c.signedQueries() {
		if hmac.Equal(c.sign(secret, c.canonical(query, payload)), []byte(c.signature)) {
			return nil
		}
	}
	return invalid("The request signature we calculated does not match the signature you provided. " +
		"Check your AWS Secret Access Key and signing method. Consult the service documentation for details.")
}

// signedQueries returns the forms in which a client may have signed the query. Given a URL such as ?path=/a/b, botocore sorts
// its parameters but does not escape them, and curl 7 does neither. Each form parses to the request's own parameters, so
// requests that differ in one cannot share a form.
func (c *Claim) signedQueries() []string {
	standard, raw := canonicalQuery(c.query), c.request.URL.RawQuery
	if c.expiry != 0 || raw == standard { // a presigner writes the query itself
		return []string{standard}
	}
	var pairs [][]string
	for pair := range strings.SplitSeq(raw, "&") {
		name, value, _ := strings.Cut(pair, "=")
		pairs = append(pairs, []string{name, value})
	}
	return []string{standard, joinSorted(pairs), raw}
}

func (c *Claim) sign(secret, canonical string) []byte {
	scope := []string{c.signedAt.Format("20060102"), c.Region, c.Service, terminator}
	toSign := strings.Join([]string{algorithm, c.signedAt.Format(timeLayout), strings.Join(scope, "/"), Hash([]byte(canonical))}, "\n")
	sum := []byte("AWS4" + secret)
	for _, part := range append(scope, toSign) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	return hex.AppendEncode(nil, sum)
}

func (c *Claim) canonical(query, payload string) string {
	// Every service but S3 escapes the path a second time.
	lines := []string{c.request.Method, httpbinding.EscapePath(cmp.Or(c.request.URL.EscapedPath(), "/"), false), query}
	for _, name := range c.headers {
		lines = append(lines, name+":"+c.headerValue(name))
	}
	return strings.Join(append(lines, "", strings.Join(c.headers, ";"), payload), "\n")
}

func canonicalQuery(query url.Values) string {
	var pairs [][]string
	for name, values := range query {
		for _, value := range values {
			pairs = append(pairs, []string{httpbinding.EscapePath(name, true), httpbinding.EscapePath(value, true)})
		}
	}
	return joinSorted(pairs)
}

func joinSorted(pairs [][]string) string {
	slices.SortFunc(pairs, slices.Compare)
	joined := make([]string, len(pairs))
	for i, pair := range pairs {
		joined[i] = pair[0] + "=" + pair[1]
	}
	return strings.Join(joined, "&")
}

func (c *Claim) headerValue(name string) string {
	r := c.request
	switch name { // net/http keeps these apart
	case "host":
		return r.Host
	case "content-length":
		return strconv.FormatInt(r.ContentLength, 10)
	case "transfer-encoding":
		return strings.Join(r.TransferEncoding, ",")
	}
	var values []string
	for _, value := range r.Header.Values(name) {
		values = append(values, strings.Join(strings.FieldsFunc(strings.TrimSpace(value), func(r rune) bool { return r == ' ' }), " "))
	}
	return strings.Join(values, ",")
}

// Checked returns a body that ends with ErrWrongPayload, instead of io.EOF, unless it has that hash.
func Checked(body io.ReadCloser, payload string) io.ReadCloser {
	return &checkedBody{body, sha256.New(), payload}
}

type checkedBody struct {
	io.ReadCloser
	sum  hash.Hash
	want string
}

func (b *checkedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.sum.Write(p[:n])
	if err == io.EOF && hex.EncodeToString(b.sum.Sum(nil)) != b.want {
		err = ErrWrongPayload
	}
	return n, err
}
