package auth

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

func newKey(t *testing.T) (*Keys, SecretKey) {
	keys, err := OpenKeys(state.Home(t.TempDir()))
	testkit.Check(t, err)
	key, err := keys.Create("ci", nil)
	testkit.Check(t, err)
	return keys, key
}

func TestBodies(t *testing.T) {
	keys, key := newKey(t)
	hash, long := sigv4.Hash([]byte("body")), strings.Repeat("x", 11)
	for name, tt := range map[string]struct {
		signed, sent, want string
		declared, streamed bool
	}{
		"plain":                {signed: hash, sent: "body"},
		"changed":              {signed: hash, sent: "evil", want: "does not match the signature"},
		"declared":             {signed: hash, sent: "body", declared: true},
		"declared and changed": {signed: hash, sent: "evil", declared: true, want: "x-amz-content-sha256"},
		"declared and dropped": {signed: hash, declared: true, want: "x-amz-content-sha256"},
		"streamed":             {signed: sigv4.Hash([]byte(long)), sent: long, declared: true, streamed: true},
		"streamed and changed": {signed: hash, sent: "evil", declared: true, streamed: true, want: "x-amz-content-sha256"},
		"unsigned":             {signed: sigv4.UnsignedPayload, sent: "body", declared: true, want: "must be signed"},
		"unsigned in silence":  {signed: sigv4.UnsignedPayload, sent: "body", want: "does not match the signature"},
		"unsigned and empty":   {signed: sigv4.UnsignedPayload},
		"unsigned stream":      {signed: sigv4.UnsignedPayload, sent: long, declared: true, streamed: true},
		"too long":             {signed: sigv4.Hash([]byte(long)), sent: long, want: "larger than 10 bytes"},
		"signed as empty":      {signed: sigv4.Hash(nil), sent: "body", streamed: true, want: "as if it had no body"},
		"too long a stream":    {signed: sigv4.Hash([]byte(long)), sent: long, streamed: true, want: "UNSIGNED-PAYLOAD"},
	} {
		r := httptest.NewRequest(http.MethodPost, "http://api.test/", io.MultiReader(strings.NewReader(tt.sent))) // of no stated length
		if tt.declared {
			r.Header.Set(sigv4.PayloadHeader, tt.signed)
		}
		testkit.Check(t, v4.NewSigner().SignHTTP(t.Context(), aws.Credentials{AccessKeyID: key.ID, SecretAccessKey: key.Secret}, r, tt.signed, sigv4.LambdaService, "us-east-1", time.Now()))
		caller, err := keys.Authenticate(r, Body{MaxBuffered: 10, Streamed: tt.streamed})
		var read []byte
		if err == nil {
			read, err = io.ReadAll(r.Body)
		}
		if tt.want == "" && (err != nil || string(read) != tt.sent || caller.Name != "ci") || tt.want != "" && (err == nil || !strings.Contains(err.Error(), tt.want)) {
			t.Errorf("%s: %q read %q, with %v", name, caller.Name, read, err)
		}
	}
}

func TestKeys(t *testing.T) {
	keys, key := newKey(t)
	for name, images := range map[string][]string{"ci": nil, "../up": nil, "": nil, "empty": {""}, "arn": {"arn:aws:lambda"}} {
		if _, err := keys.Create(name, images); err == nil {
			t.Errorf("made the key %q for %q", name, images)
		}
	}
	other, err := keys.Create("other", []string{"app"})
	testkit.Check(t, err)

	testkit.Check(t, os.WriteFile(keys.storage.Where(key.ID), []byte("{}"), 0o600))
	if _, err := keys.find(key.ID); err == nil {
		t.Error("a key with no secret was found")
	}
	for _, nameOrID := range []string{other.Name, key.ID} {
		_, err := keys.Revoke(nameOrID)
		testkit.Check(t, err)
	}
	if left, err := keys.List(); len(left) > 0 || err != nil {
		t.Errorf("%v are left, with %v", left, err)
	}
	if _, err := keys.Revoke("ci"); err == nil {
		t.Error("revoked a key twice")
	}
}
