package client_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/template"
	"github.com/sandpit/sandpit/internal/testkit"
)

// inMemory answers the SDK's requests, so that none is sent.
type inMemory http.HandlerFunc

func (serve inMemory) Do(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	serve(recorder, request)
	return recorder.Result(), nil
}

func TestOnAWSASandboxIsFoundInItsStack(t *testing.T) {
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"serverless.yml": `service: shop
provider: { name: aws }
sandboxes:
  app: { artifact: ./app }
  code-runner_2: { artifact: ./app }
  3d: { artifact: ./app }
`})
	service, err := config.Load(config.Options{Dir: dir, Local: true, SkipArtifactCheck: true})
	testkit.Check(t, err)
	var launched struct {
		ImageIdentifier, ExecutionRoleArn string
		EgressNetworkConnectors           []string
	}
	c, err := client.New(aws.Config{Region: "eu-west-1", Credentials: aws.AnonymousCredentials{}, HTTPClient: inMemory(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Host, "cloudformation."):
			if got := r.PostFormValue("StackName"); got != service.StackName {
				t.Errorf("asked for the stack %q", got)
			}
			fmt.Fprint(w, "<DescribeStacksResponse><DescribeStacksResult><Stacks><member><Outputs>")
			for _, s := range service.Sandboxes {
				for key, value := range map[string]string{template.ImageOutput(&s): "image", template.ExecutionRoleOutput(&s): "role", template.ConnectorOutput(&s): "connector"} {
					fmt.Fprintf(w, "<member><OutputKey>%s</OutputKey><OutputValue>%s of %s</OutputValue></member>", key, value, s.Name)
				}
			}
			fmt.Fprint(w, "</Outputs></member></Stacks></DescribeStacksResult></DescribeStacksResponse>")
		case strings.Contains(r.URL.Path, "sandpit"):
			t.Errorf("AWS was sent %s", r.URL)
		default:
			if r.Method == http.MethodPost {
				testkit.Check(t, json.NewDecoder(r.Body).Decode(&launched))
			}
			fmt.Fprint(w, `{"microvmId": "microvm-1", "state": "RUNNING"}`)
		}
	})}, "")
	testkit.Check(t, err)

	for _, s := range service.Sandboxes {
		vm, err := c.Launch(t.Context(), client.Launch{Service: "shop", Sandbox: s.Name})
		testkit.Check(t, err)
		if got, want := fmt.Sprint(launched), fmt.Sprintf("{image of %s role of %[1]s [connector of %[1]s]}", s.Name); got != want {
			t.Errorf("launched %s, want %s", got, want)
		}
		if _, err := vm.Fork(t.Context(), client.Fork{}); !errors.Is(err, client.ErrUnsupported) {
			t.Errorf("a fork: %v", err)
		}
	}
	for want, launch := range map[string]client.Launch{
		"not deployed": {Service: "shop", Sandbox: "other"}, "needs the Service": {Sandbox: "app"}, "whole ARN": {Image: "app"}, "a Sandbox or an Image": {},
	} {
		if _, err := c.Launch(t.Context(), launch); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", launch, err, want)
		}
	}
}

func TestOnAWSALaunchNamesItsImagesLogGroup(t *testing.T) {
	const image = "arn:aws:lambda:eu-west-1:123456789012:microvm-image:app"
	for _, test := range []struct {
		launch client.Launch
		// status is the answer to a read of the image.
		status int
		want   string
	}{
		{client.Launch{}, http.StatusOK, `{"cloudWatch":{"logGroup":"/of/7.0"}}`},
		{client.Launch{Version: "3.0"}, http.StatusOK, `{"cloudWatch":{"logGroup":"/of/3.0"}}`},
		{client.Launch{LogGroup: "/mine"}, http.StatusOK, `{"cloudWatch":{"logGroup":"/mine"}}`},
		{client.Launch{NoLogs: true}, http.StatusOK, `{"disabled":{}}`},
		{client.Launch{}, http.StatusForbidden, ""},
		{client.Launch{}, http.StatusInternalServerError, "no launch"},
	} {
		launched := struct{ Logging json.RawMessage }{json.RawMessage("no launch")}
		c := testkit.Must(client.New(aws.Config{Region: "eu-west-1", RetryMaxAttempts: 1, HTTPClient: inMemory(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				launched.Logging = nil
				testkit.Check(t, json.NewDecoder(r.Body).Decode(&launched))
			} else if strings.Contains(r.URL.Path, "/microvm-images/") {
				w.WriteHeader(test.status)
			}
			fmt.Fprintf(w, `{"microvmId": "microvm-1", "state": "RUNNING", "latestActiveImageVersion": "7.0", "logging": {"cloudWatch": {"logGroup": "/of/%s"}}}`, path.Base(r.URL.Path))
		})}, ""))(t)
		test.launch.Image = image
		if _, err := c.Launch(t.Context(), test.launch); string(launched.Logging) != test.want || (err != nil) != (test.want == "no launch") {
			t.Errorf("%+v: launched with %s (%v)", test, launched.Logging, err)
		}
	}
}
