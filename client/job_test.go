package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestALeaseIsRenewedWithinItsLimit(t *testing.T) {
	for limit, want := range map[time.Duration][]string{
		0:                 {"30s+120", "1m0s+120", "1m30s+120"},
		160 * time.Second: {"30s+120", "1m0s+100", "1m30s+70"}, // the second fails
		140 * time.Second: {"30s+110"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var asked []string
			started := time.Now()
			server := smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
				var deadline wire.Deadline
				testkit.Check(t, json.NewDecoder(r.Body).Decode(&deadline))
				asked = append(asked, fmt.Sprint(time.Since(started), "+", deadline.Seconds))
				reply := httptest.NewRecorder()
				if len(asked) == 2 {
					reply.WriteHeader(http.StatusConflict)
				}
				fmt.Fprint(reply, "{}")
				return reply.Result(), nil
			})
			c := testkit.Must(New(aws.Config{Region: defaultRegion, Credentials: aws.AnonymousCredentials{}, HTTPClient: server}, "http://127.0.0.1:1"))(t)
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
			defer cancel()
			c.microVM("microvm-1", "", "").renew(ctx, defaultLease, started, limit)
			if !slices.Equal(asked, want) {
				t.Errorf("with a limit of %s it asked for %v, want %v", limit, asked, want)
			}
		})
	}
}
