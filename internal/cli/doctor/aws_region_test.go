package doctor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAnUnlistedRegionIsJudgedByItsAnswer(t *testing.T) {
	const dropped = 0
	for status, want := range map[int]string{
		http.StatusOK:                 "sa-east-1 has Lambda MicroVMs",
		http.StatusForbidden:          "does not seem to have",
		http.StatusTooManyRequests:    "did not answer",
		http.StatusServiceUnavailable: "did not answer",
		dropped:                       "did not answer",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if status == dropped {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(status)
			fmt.Fprint(w, `{"items": [{"imageVersion": "1"}]}`)
		}))
		t.Cleanup(server.Close)
		i := inspection{settings: aws.Config{
			Region: "sa-east-1", BaseEndpoint: &server.URL, RetryMaxAttempts: 1, Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		}}
		testkit.Contains(t, i.tryRegion(t.Context()).Detail, want)
	}
}
