//go:build linux

package upgrade

import (
	"errors"
	"fmt"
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
	})
}
