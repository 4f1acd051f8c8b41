//go:build linux

// Package guests runs small images that show how a guest must behave, under each runtime that has snapshots.
//
// Each folder in testdata is a case. It is a sandbox's artifact, in which
// debian:12 has Python, and "settings" holds any other keys of that sandbox.
// The image's /check must succeed, and print what "expected" holds.
package guests

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

func TestMain(m *testing.M) {
	fleet.StandIn(onAFleet)
	os.Exit(testkit.Isolate(m))
}

func TestGuests(t *testing.T) {
	// The runtimes share a state directory, and so a build cache.
	shared := testrun.NewCLI(t)
	mirror := bases.NewRegistry(t)
	mirror.Add("library/debian:12", nil, bases.Debian.Layer(t))
	cases := testkit.Must(os.ReadDir("testdata"))(t)

	for i, runtime := range []string{"gvisor", "vm"} {
		t.Run(runtime, func(t *testing.T) {
			server := shared
			server.T = t
			if runtime == "vm" {
				server.Env = []string{testrun.NeedVM(t)}
			}
			_, server.Endpoint = server.Start("serve", "--runtime", runtime, "--listen", fmt.Sprint("127.0.0.1:", 9100+i), "--registry-mirror", mirror.Address,
				"--no-auth", "--accept-emulation", "--terminate-on-stop", "--spares", "0")
			for _, entry := range cases {
				t.Run(entry.Name(), func(t *testing.T) {
					t.Parallel()
					cli := server
					cli.T, cli.Dir = t, t.TempDir()
					runCase(cli, entry.Name())
				})
			}
		})
	}
}

func runCase(cli testrun.CLI, name string) {
	t, artifact := cli.T, filepath.Join(cli.Dir, "app")
	testkit.Check(t, os.CopyFS(artifact, os.DirFS(filepath.Join("testdata", name))))
	want := string(testkit.Must(os.ReadFile(filepath.Join(artifact, "expected")))(t))
	settings, err := os.ReadFile(filepath.Join(artifact, "settings"))
	if !errors.Is(err, fs.ErrNotExist) {
		testkit.Check(t, err)
	}
	service := fmt.Sprintf("service: %s\nprovider: { name: aws }\nsandboxes:\n  app:\n    artifact: ./app\n", name)
	for line := range strings.Lines(string(settings)) {
		service += "    " + line
	}
	testkit.WriteTree(t, cli.Dir, map[string]string{"serverless.yml": service})

	cli.Run("deploy")
	t.Cleanup(func() { cli.Run("remove", "--terminate") })
	id := cli.ID("run", "--sandbox", "app")
	if got := cli.Run("exec", id, "--", "/check"); got != want {
		t.Errorf("/check printed:\n%s\nwant:\n%s", got, want)
	}
}
