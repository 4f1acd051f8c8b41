package bucket

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/s3server"
	"github.com/sandpit/sandpit/internal/util/fault"
)

func TestOptionsAreChecked(t *testing.T) {
	for want, options := range map[string]Options{
		"--bucket must":     {URL: "name"},
		"s3://NAME":         {URL: "s3:///prefix"},
		"--bucket-endpoint": {URL: "s3://name", Endpoint: "127.0.0.1:1"},
		"or neither":        {URL: "s3://name", AccessKeyID: "id"},
	} {
		_, err := Open(t.Context(), options)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

func TestAServerThatEnforcesNothingIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	b := testkit.Must(Open(t.Context(), Options{URL: "s3://name", Endpoint: server.URL, AccessKeyID: "id", SecretAccessKey: "secret"}))(t)
	testkit.Contains(t, fmt.Sprint(b.Check(t.Context())), "honours neither")
}

func TestWithAServer(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
	server, ctx := s3server.Start(t), t.Context()
	good := Options{URL: "s3://" + server.Bucket + "/a/b/", Endpoint: server.Endpoint, AccessKeyID: server.AccessKeyID, SecretAccessKey: server.SecretAccessKey}
	b := testkit.Must(Open(ctx, good))(t)
	testkit.Check(t, b.Check(ctx))
	t.Log("the server checks SHA-256:", *b.checksSHA256.Load())
	objectOf := func(key string) Object {
		sum := sha256.Sum256([]byte("hello"))
		return Object{Key: key, Bytes: 5, SHA256: sum[:]}
	}

	t.Run("advice", func(t *testing.T) {
		for want, change := range map[string]func(*Options){
			"Create the bucket":                func(o *Options) { o.URL = "s3://other" },
			"SANDPIT_BUCKET_SECRET_ACCESS_KEY": func(o *Options) { o.SecretAccessKey = "wrong" },
			"that the server is up":            func(o *Options) { o.Endpoint = "http://127.0.0.1:1" },
		} {
			options := good
			change(&options)
			testkit.Contains(t, fmt.Sprint(testkit.Must(Open(ctx, options))(t).Check(ctx)), want)
		}
	})

	t.Run("other bytes never count", func(t *testing.T) {
		for i, body := range []string{"jello", "hello!", ""} {
			object := objectOf(fmt.Sprint("wrong-", i))
			status := testkit.Must(b.send(ctx, testkit.Must(b.PresignPut(ctx, object))(t), body))(t)
			if testkit.Must(b.Has(ctx, object))(t) {
				t.Errorf("%q passed for hello, after status %d", body, status)
			}
			testkit.Check(t, b.Delete(ctx, object.Key))
		}
	})

	t.Run("an object cannot be replaced", func(t *testing.T) {
		object := objectOf("right")
		put := testkit.Must(b.PresignPut(ctx, object))(t)
		testkit.Must(b.send(ctx, put, "hello"))(t)
		for _, request := range []Request{put, {URL: put.URL}} {
			if status := testkit.Must(b.send(ctx, request, "jello"))(t); status == http.StatusOK {
				t.Errorf("it was written again, with the headers %v", request.Header)
			}
		}
		if !testkit.Must(b.Has(ctx, object))(t) || !testkit.Must(b.matches(ctx, object))(t) {
			t.Error("the object has changed")
		}
		if keys := strings.Join(server.Keys(), " "); keys != "a/b/right" {
			t.Errorf("the bucket has %s", keys)
		}
	})

	t.Run("outage", func(t *testing.T) {
		server.Stop()
		_, hasErr := b.Has(ctx, objectOf("right"))
		if err := b.Delete(ctx, "right"); !fault.Unavailable.Has(err) || !fault.Unavailable.Has(hasErr) {
			t.Errorf("got %v and %v", hasErr, err)
		}
	})
}
