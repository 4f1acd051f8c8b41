package sigv4

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

const signWithBotocore = `
import sys, urllib.request
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
request = AWSRequest("GET", sys.argv[1])
SigV4Auth(Credentials("KEY", "secret"), "lambda", "eu-west-1").add_auth(request)
print(urllib.request.urlopen(urllib.request.Request(request.url, headers=dict(request.headers))).read().decode(), end="")
`

func TestQueriesAsOtherClientsSignThem(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accepts := func(query string) bool {
			r.URL.RawQuery = query
			claim, err := Parse(r)
			return err == nil && claim.Check(LambdaService, time.Now()) == nil && claim.Verify(keys.SecretAccessKey, Hash(nil)) == nil
		}
		sent := r.URL.RawQuery
		fmt.Fprint(w, accepts(sent))
		// Each of these gives a handler other parameters.
		for _, edit := range [][2]string{{"/b", "/c"}, {"&", "%26"}, {"%26", "&"}, {"+", "%2B"}, {"%2B", "+"}, {"%252F", "%2F"}, {"path=", "path%3D"}} {
			if other := strings.Replace(sent, edit[0], edit[1], 1); other != sent && accepts(other) {
				t.Errorf("the signature of %s passes for %s", sent, other)
			}
		}
	}))
	defer server.Close()
	curl, _ := exec.LookPath("curl")
	for name, client := range map[string][]string{
		"curl":     {curl, "--disable", "--silent", "--aws-sigv4", "aws:amz:eu-west-1:lambda", "--user", "KEY:secret"},
		"botocore": {os.Getenv(testkit.PythonVariable), "-I", "-c", signWithBotocore},
	} {
		t.Run(name, func(t *testing.T) {
			if client[0] == "" {
				testkit.Skip(t, "it needs curl, and "+testkit.PythonVariable+" to name a Python that has botocore")
			}
			for _, query := range []string{"path=/a/b", "path=/a/b+c%2Bd%26e%252F&mode=0644"} {
				cmd := exec.Command(client[0], append(client[1:], server.URL+"/file?"+query)...)
				cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
				if got, err := cmd.CombinedOutput(); err != nil || string(got) != "true" {
					t.Errorf("%s: got %s, %v", query, got, err)
				}
			}
		})
	}
}
