//go:build linux

package client_test

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// withDev is set for the process that TestExamples starts.
const withDev = "SANDPIT_TEST_EXAMPLES"

// An example cannot be skipped from within, nor start a dev unseen. So they are left to TestExamples.
func TestMain(m *testing.M) {
	build.Init()
	if os.Getenv(withDev) != "" {
		os.Exit(m.Run())
	}
	check(flag.Set("test.skip", "^Example"))
	os.Exit(testkit.Isolate(m))
}

func TestExamples(t *testing.T) {
	testkit.NeedGuests(t)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute) // guards against a hang
	defer cancel()
	project, err := harness.NewScratchProject(testkit.Programs(t), testkit.Module+"/client/testdata/app", "sandboxes:\n  app: { artifact: ./app }\n")
	testkit.Check(t, err)
	defer func() { testkit.Check(t, project.Remove()) }()
	dev, err := harness.StartDev(ctx, project.Command(ctx, "dev", "--port", "0", "--spares", "0"))
	testkit.Check(t, err)
	defer func() { testkit.Check(t, dev.Interrupt()) }()

	examples := exec.CommandContext(ctx, "/proc/self/exe", "-test.run=^Example", "-test.v")
	examples.Env = append(os.Environ(), withDev+"=1", "SANDPIT_HOME="+project.Home)
	output, err := examples.CombinedOutput()
	source, readErr := os.ReadFile("example_test.go")
	testkit.Check(t, readErr)
	if err != nil || strings.Count(string(output), "--- PASS: Example") != strings.Count(string(source), "\nfunc Example") {
		t.Errorf("not every example passed (%v):\n%s\n%s", err, output, dev.Stderr.String())
	}
}
