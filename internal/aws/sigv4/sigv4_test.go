package sigv4

import (
	"bufio"
	"bytes"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

var (
	keys = aws.Credentials{AccessKeyID: "KEY", SecretAccessKey: "secret"}
	noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
)

// signed returns a request as AWS's own signer sends it.
func signed(t testing.TB, presign bool, path, query, header string) string {
	t.Helper()
	r, _ := http.NewRequest(http.MethodPost, "http://api.test:9100/p/"+url.PathEscape(path), nil)
	r.URL.RawQuery = url.Values{"q": {query, "a"}, "q-" + query: {""}}.Encode()
	r.Header["Custom"] = []string{header, "second"}
	var err error
	if presign {
		r.URL.RawQuery += "&X-Amz-Expires=3600"
		var text string
		if text, _, err = v4.NewSigner().PresignHTTP(t.Context(), keys, r, Hash(nil), "lambda", "eu-west-1", noon); err == nil {
			r.URL, err = url.Parse(text)
		}
	} else {
		err = v4.NewSigner().SignHTTP(t.Context(), keys, r, Hash(nil), "lambda", "eu-west-1", noon)
	}
	var sent bytes.Buffer
	if err != nil || r.Write(&sent) != nil {
		t.Fatal("cannot sign: ", err)
	}
	return sent.String()
}

func verify(sent string, now time.Time) (*Claim, error) {
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(sent)))
	if err != nil {
		return nil, err
	}
	claim, err := Parse(r)
	if err == nil {
		err = claim.Check("lambda", now)
	}
	if err == nil {
		err = claim.Verify(keys.SecretAccessKey, Hash(nil))
	}
	return claim, err
}

func FuzzAgreesWithTheSDK(f *testing.F) {
	f.Add(false, "arn:aws:lambda:x/y z+é", "a b+c&d=~*", "  two   words ")
	f.Add(true, "%2F..", "", "")
	f.Fuzz(func(t *testing.T, presign bool, path, query, header string) {
		if strings.ContainsFunc(header, unicode.IsControl) {
			t.Skip("no header can hold that")
		}
		sent := signed(t, presign, path, query, header)
		if _, err := verify(sent, noon); err != nil {
			t.Fatalf("%v\n%s", err, sent)
		}
	})
}

// FuzzNoForgery edits signed requests. Whatever still passes must mean the same.
func FuzzNoForgery(f *testing.F) {
	f.Add(signed(f, false, "x", "y", "z"))
	f.Add(signed(f, true, "x", "y", "z"))
	f.Fuzz(func(t *testing.T, sent string) {
		claim, err := verify(sent, noon)
		if err != nil {
			return
		}
		r := claim.request
		if r.Method != http.MethodPost || r.Host != "api.test:9100" || r.URL.Path != "/p/x" || claim.Region != "eu-west-1" ||
			len(r.URL.Query()["q"]) != 2 || !r.URL.Query().Has("q-y") || !strings.HasPrefix(r.Header.Get("Custom"), "z") {
			t.Fatalf("this passed:\n%s", sent)
		}
	})
}

func TestRefusals(t *testing.T) {
	const mismatch = "does not match the signature"
	for _, tt := range []struct {
		presign        bool
		old, new, want string
		late           time.Duration
	}{
		{late: MaxSkew},
		{late: -MaxSkew},
		{late: MaxSkew + time.Second, want: "Signature expired"},
		{late: -MaxSkew - time.Second, want: "Signature not yet current"},
		{presign: true, late: time.Hour},
		{presign: true, late: time.Hour + time.Second, want: "Signature expired"},
		{presign: true, old: "Expires=3600", new: "Expires=7200", want: mismatch},
		{presign: true, old: "Expires=3600", new: "Expires=604801", want: "X-Amz-Expires"},
		{presign: true, old: "Custom:", new: "Authorization: x\r\nCustom:", want: "only one signature"},
		{old: "POST", new: "DELETE", want: mismatch},
		{old: "/p/x", new: "/p/other", want: mismatch},
		{old: "?", new: "?more=1&", want: mismatch},
		{old: "?", new: "?a;b&", want: "malformed"},
		{old: "api.test", new: "other.test", want: mismatch},
		{old: "Custom: z", new: "Custom: w", want: mismatch},
		{old: "eu-west-1", new: "us-east-1", want: mismatch},
		{old: "/lambda/", new: "/s3/", want: "correct service"},
		{old: "/20260102/", new: "/20260101/", want: "Date in Credential"},
		{old: ";host", new: "", want: "'Host'"},
		{old: ";host", new: ";host;host", want: "each name once"},
		{old: "HMAC", new: "ECDSA-P256", want: "algorithm"},
		{old: "Authorization", new: "Other", want: "Missing Authentication Token"},
	} {
		_, err := verify(strings.Replace(signed(t, tt.presign, "x", "y", "z"), tt.old, tt.new, 1), noon.Add(tt.late))
		if (err == nil) != (tt.want == "") || (err != nil && !strings.Contains(err.Error(), tt.want)) {
			t.Errorf("%+v: got %v", tt, err)
		}
	}
}
