package client

import (
	"errors"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	smithyhttp "github.com/aws/smithy-go/transport/http"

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
		_, forkErr := vm.Fork(t.Context(), Fork{})
		_, saveErr := vm.Save(t.Context(), "")
		_, dialErr := vm.Dial(t.Context(), 22)
		_, describeErr := vm.Describe(t.Context())
		for _, err := range []error{forkErr, saveErr, dialErr, describeErr} {
			if !errors.Is(err, ErrUnsupported) {
				t.Errorf("at %q: %v", endpoint, err)
			}
		}
	}
}

func TestAServerThatIsDownIsNotTakenForAWS(t *testing.T) {
	status := http.StatusBadGateway
	server := smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	})
	c := testkit.Must(New(aws.Config{Region: defaultRegion, BaseEndpoint: aws.String("http://127.0.0.1:1"), HTTPClient: server}, ""))(t)
	if c.onAWS(t.Context()) {
		t.Error("a 502 was taken for AWS")
	}
	if status = http.StatusNotFound; !c.onAWS(t.Context()) || !c.IsAWS() {
		t.Error("a 404 was not taken for AWS")
	}
}
