package client

import (
	"errors"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sandpit/sandpit/internal/testkit"
)

type noNetwork struct{ t *testing.T }

func (n noNetwork) Do(request *http.Request) (*http.Response, error) {
	n.t.Errorf("a request was made for %s", request.URL)
	return nil, errors.ErrUnsupported
}

func TestOwnCallsAreNotSentToAWS(t *testing.T) {
	for _, endpoint := range []string{"", "https://lambda.us-east-1.amazonaws.com"} {
		c, err := New(aws.Config{Region: "us-east-1", HTTPClient: noNetwork{t}}, endpoint)
		testkit.Check(t, err)
		vm := &MicroVM{ID: "microvm-1", client: c}
		_, execErr := vm.Exec(t.Context(), Command{Args: []string{"true"}})
		for _, err := range []error{execErr, vm.Upload(t.Context(), ".", "/"), vm.Download(t.Context(), "/", t.TempDir())} {
			if !errors.Is(err, ErrUnsupported) {
				t.Errorf("at %q: %v", endpoint, err)
			}
		}
	}
}
