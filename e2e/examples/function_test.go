//go:build linux

package examples

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
)

// checkLauncherAsAFunction runs the packaged launcher with its template's variables, against
// stand-ins for Lambda's runtime API, Secrets Manager and RunMicrovm.
func checkLauncherAsAFunction(p *project, bootstrap, template []byte) {
	t := p.t
	var launch, response fixture.Output
	requests := make(chan string, 1)
	requests <- signedURLRequest(p)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /2018-06-01/runtime/invocation/next", func(w http.ResponseWriter, r *http.Request) {
		select {
		case request := <-requests:
			w.Header().Set("Lambda-Runtime-Aws-Request-Id", "1")
			w.Header().Set("Lambda-Runtime-Deadline-Ms", fmt.Sprint(time.Now().Add(timeout).UnixMilli()))
			fmt.Fprint(w, request)
		case <-r.Context().Done():
		}
	})
	routes.HandleFunc("POST /2018-06-01/runtime/invocation/1/response", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = response.Write(body)
		w.WriteHeader(http.StatusAccepted)
	})
	routes.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), `"arn:SigningSecret"`) {
			t.Errorf("the launcher asked Secrets Manager for %s", body)
		}
		fmt.Fprintf(w, `{"SecretString": %q}`, signingSecret+"\n")
	})
	routes.HandleFunc("POST /2025-09-09/microvms", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(&launch, r.Body)
		fmt.Fprint(w, `{"microvmId": "microvm-1"}`)
	})
	aws := httptest.NewServer(routes)
	t.Cleanup(aws.Close)

	cmd := exec.CommandContext(p.ctx, filepath.Join(t.TempDir(), "bootstrap"))
	testkit.Check(t, os.WriteFile(cmd.Path, bootstrap, 0o755))
	cmd.Env = append(launcherVariables(p, template),
		"AWS_LAMBDA_RUNTIME_API="+aws.Listener.Addr().String(), "AWS_ENDPOINT_URL="+aws.URL, "AWS_REGION=eu-west-1",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test")
	p.watch(cmd)
	testkit.Eventually(t, "the function has answered", func() bool { return response.String() != "" })
	testkit.Contains(t, response.String(), `"statusCode":200`, "microvm-1")
	testkit.Contains(t, launch.String(), `"imageIdentifier":"arn:WorkerImage"`, `"executionRoleArn":"arn:WorkerExecutionRole"`,
		`\"sessionId\":\"sesn_1\"`, `\"environmentId\":\"env_1\"`, `\"keySecretId\":\"arn:EnvironmentKeySecret\"`)
}

// launcherVariables resolves each reference to "arn:" and the resource's logical id.
func launcherVariables(p *project, template []byte) (env []string) {
	var parsed struct {
		Resources struct {
			LauncherLambdaFunction struct {
				Properties struct {
					Environment struct{ Variables map[string]json.RawMessage }
				}
			}
		}
	}
	testkit.Check(p.t, json.Unmarshal(template, &parsed))
	for name, raw := range parsed.Resources.LauncherLambdaFunction.Properties.Environment.Variables {
		var text string
		if json.Unmarshal(raw, &text) != nil {
			var reference struct {
				Ref    string
				GetAtt [1]string `json:"Fn::GetAtt"`
			}
			testkit.Check(p.t, json.Unmarshal(raw, &reference))
			text = "arn:" + reference.Ref + reference.GetAtt[0]
		}
		env = append(env, name+"="+text)
	}
	return env
}

// signedURLRequest signs as https://www.standardwebhooks.com says, without the example's library.
func signedURLRequest(p *project) string {
	const event = `{"type": "event", "id": "event_1", "data": {"type": "session.status_run_started", "id": "sesn_1"}}`
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(signingSecret, "whsec_"))
	testkit.Check(p.t, err)
	mac, now := hmac.New(sha256.New, key), time.Now().Unix()
	fmt.Fprintf(mac, "event_1.%d.%s", now, event)
	return fmt.Sprintf(`{"headers": {"webhook-id": "event_1", "webhook-timestamp": "%d", "webhook-signature": "v1,%s"}, "body": %q}`,
		now, base64.StdEncoding.EncodeToString(mac.Sum(nil)), event)
}
