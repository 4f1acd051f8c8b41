//go:build linux

package e2b

import (
	"bytes"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// remoteAddresses pass for the internet, in testdata/network.test.mjs.
var remoteAddresses = []string{"203.0.113.10", "203.0.113.20"}

func TestSDKs(t *testing.T) {
	testkit.E2B(t, "new") // so that a skip comes before the builds
	for _, address := range remoteAddresses {
		testkit.AddRemoteAddress(t, address)
	}
	t.Run("dev", func(t *testing.T) {
		t.Parallel()
		s := startDev(t)
		t.Run("old", func(t *testing.T) { s.runSuites(t, "old") })
		t.Run("new", func(t *testing.T) { s.runSuites(t, "new") })
		t.Run("example", s.testExample)
	})
	t.Run("serve", func(t *testing.T) {
		t.Parallel()
		s := startServe(t)
		t.Run("old", func(t *testing.T) { s.runSuites(t, "old") })
		// With the domain alone, an SDK finds the API and each sandbox by its host name.
		t.Run("new", func(t *testing.T) { s.runSuites(t, "new", "E2B_API_URL=", "E2B_SANDBOX_URL=") })
		t.Run("restart", s.testRestart)
	})
}

func scripts(t *testing.T) (dir string) {
	dir = t.TempDir()
	for _, path := range testkit.Must(filepath.Glob("testdata/*.mjs"))(t) {
		testkit.WriteTree(t, dir, map[string]string{filepath.Base(path): string(testkit.Must(os.ReadFile(path))(t))})
	}
	return dir
}

var passed = regexp.MustCompile(`(?m)^ℹ pass [1-9]`)

// runSuites runs each testdata/*.test.mjs.
func (s *site) runSuites(t *testing.T, sdk string, env ...string) {
	dir := scripts(t)
	for _, path := range testkit.Must(filepath.Glob("testdata/*.test.mjs"))(t) {
		file := filepath.Base(path)
		if file == "adapters.test.mjs" && sdk == "old" {
			continue
		}
		t.Run(strings.TrimSuffix(file, ".test.mjs"), func(t *testing.T) {
			if output := s.node(t, sdk, dir, env, "--test-reporter=spec", "--test-force-exit", "--test-timeout=240000", "--test", file); !passed.MatchString(output) {
				t.Errorf("no test passed:\n%s", output)
			}
		})
	}
}

func (s *site) testExample(t *testing.T) {
	s.node(t, "new", s.Dir, nil, "chart.mjs")
	charts := testkit.Must(filepath.Glob(filepath.Join(s.Dir, "*.png")))(t)
	if len(charts) != 1 {
		t.Fatalf("it wrote %q", charts)
	}
	testkit.Must(png.Decode(bytes.NewReader(testkit.Must(os.ReadFile(charts[0]))(t))))(t)
}

func (s *site) testRestart(t *testing.T) {
	dir := scripts(t)
	before := s.node(t, "new", dir, nil, "restart.mjs")
	testkit.Check(t, s.server.Cmd.Process.Kill())
	_ = s.server.Wait() // it reports the kill
	s.start()
	testkit.Contains(t, s.node(t, "new", dir, nil, "restart.mjs", before), "all is as it was")
}
