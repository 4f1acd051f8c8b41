//go:build linux

package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAnOldInitSaysWhichLaunchSettingsItLacks(t *testing.T) {
	forEachRuntime(t, func(s *site, runtime string) {
		t := s.t
		if runtime != "gvisor" {
			return // the init is the same
		}
		s.old.Endpoint = endpoint
		testkit.WriteTree(t, s.old.Dir, map[string]string{"serverless.yml": "service: shop\nprovider: {name: aws}\nsandboxes: {app: {artifact: ./app, minimumMemory: 512}}\n"})
		serve := []string{"serve", "--listen", "127.0.0.1:" + port, "--no-auth", "--spares", "0", "--accept-no-limits", "--terminate-on-stop"}
		server, _ := s.old.Start(serve...)
		s.old.Run("deploy")
		const image = "arn:aws:lambda:us-east-1:000000000000:microvm-image:shop-app-dev"
		_, err := testkit.Must(s.client.Launch(t.Context(), client.Launch{Image: image, Shell: true}))(t).ShellAs(t.Context(), "1234")
		testkit.Contains(t, fmt.Sprint(err), "the server is too old")
		testkit.Check(t, server.Interrupt())
		s.today.Start(serve...)

		for want, launch := range map[string]client.Launch{
			"keep its files": {Image: image, KeepAfterExit: time.Minute},
			"trust the CA":   {Image: image, Egress: &client.Egress{Secrets: []client.Secret{{Host: "a.example", Header: "X-Key", Value: "k"}}}},
		} {
			_, err := s.client.Launch(t.Context(), launch)
			testkit.Contains(t, fmt.Sprint(err), want, "build the image again")
		}
		vm := testkit.Must(s.client.Launch(t.Context(), client.Launch{Image: image, Shell: true, Env: []string{"A=b"}, Egress: &client.Egress{None: true}}))(t)
		for user, want := range map[string]string{"1234": "as another user", "": "its launch's variables"} {
			_, err := vm.ShellAs(t.Context(), user)
			if !errors.Is(err, client.ErrOldInit) {
				t.Errorf("a shell for %q: %v", user, err)
			}
			testkit.Contains(t, fmt.Sprint(err), want)
		}
		checkE2BOnOldInit(t)
	})
}

// An old init ignores the fields that it does not know, and so could do something else than E2B's calls ask.
func checkE2BOnOldInit(t *testing.T) {
	api := testkit.App{T: t, Client: http.DefaultClient, URL: endpoint}
	var made struct{ SandboxID, EnvdAccessToken string }
	_, reply := api.Do(http.MethodPost, "/v2/sandboxes", `{"templateID": "app"}`)
	testkit.Check(t, json.Unmarshal([]byte(reply), &made))
	const start = `{"process": {"cmd": "/app"}}`
	for _, call := range []struct{ method, path, contentType, body string }{
		{http.MethodPost, "/process.Process/Start", "application/connect+json", string([]byte{0, 0, 0, 0, byte(len(start))}) + start},
		{http.MethodPost, "/filesystem.Filesystem/Stat", "application/json", `{"path": "/"}`},
		{http.MethodPost, "/files?path=a", "application/octet-stream", "content"},
	} {
		api.Header = http.Header{"E2b-Sandbox-Id": {made.SandboxID}, "X-Access-Token": {made.EnvdAccessToken}, "Content-Type": {call.contentType}}
		_, reply := api.Do(call.method, call.path, call.body)
		testkit.Contains(t, reply, "E2B's", "build the image again")
	}
}
