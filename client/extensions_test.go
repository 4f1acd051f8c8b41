package client

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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

func TestAServerThatIsDownIsNotTakenForAWSForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var status int
		server := smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
			reply := httptest.NewRecorder()
			if status == http.StatusOK && strings.HasSuffix(r.URL.Path, "/commands") {
				reply.Header().Set("X-Amzn-Errortype", "ResourceNotFoundException")
				reply.WriteHeader(http.StatusNotFound)
			}
			reply.WriteHeader(status)
			fmt.Fprint(reply, `{"message": "MicroVM not found"}`)
			return reply.Result(), nil
		})
		c := testkit.Must(New(aws.Config{Region: defaultRegion, BaseEndpoint: aws.String("http://127.0.0.1:1"), HTTPClient: server}, ""))(t)
		for i, step := range []struct {
			status int
			isAWS  bool
		}{{http.StatusBadGateway, false}, {http.StatusNotFound, true}, {http.StatusOK, false}, {http.StatusNotFound, false}} {
			status = step.status
			if _, err := c.Images(t.Context()); errors.Is(err, ErrUnsupported) != step.isAWS || c.IsAWS() != step.isAWS {
				t.Errorf("step %d, %+v: %v", i, step, err)
			}
			time.Sleep(recheckAfter)
		}
	})
}
