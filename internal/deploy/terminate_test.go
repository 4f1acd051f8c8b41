package deploy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestTerminateListsWhatRemainsUnderThrottling(t *testing.T) {
	var live []types.MicrovmItem
	for _, id := range []string{"microvm-gone", "microvm-a", "microvm-b", "microvm-c"} {
		live = append(live, types.MicrovmItem{MicrovmId: &id, State: types.MicrovmStateRunning, ImageArn: aws.String("app")})
	}
	// The calls are a look at the first, a look and a termination for each of the others, and then a last look at each of those.
	for answered, want := range map[int]string{
		4: "  microvm-a  TERMINATING  app\n  microvm-b  RUNNING  app\n  microvm-c  RUNNING  app\n",
		8: "  microvm-b  TERMINATING  app\n  microvm-c  TERMINATING  app\n",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch answered--; {
			case answered < 0:
				w.Header().Set("X-Amzn-Errortype", "ThrottlingException")
				w.WriteHeader(http.StatusTooManyRequests)
			case path.Base(r.URL.Path) == "microvm-gone":
				w.Header().Set("X-Amzn-Errortype", "ResourceNotFoundException")
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, `{"state": "TERMINATED", "message": "Rate exceeded"}`)
		}))
		t.Cleanup(server.Close)
		api := testkit.Must(client.New(aws.Config{Region: "us-east-1", Credentials: aws.AnonymousCredentials{}, RetryMaxAttempts: 1}, server.URL))(t)
		err := Terminate(t.Context(), api, live, t.Logf)
		if err == nil {
			t.Fatal("it succeeded")
		}
		testkit.Contains(t, account.Explain(err), "Rate exceeded (ThrottlingException)\n", "last seen:\n"+want+"Nothing else was removed")
	}
}
