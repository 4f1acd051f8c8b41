//go:build linux

package upgrade

import (
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestDevTakesOverFromTheLastRelease(t *testing.T) { forEachRuntime(t, upgradeDev) }

// dev keeps no old programs, so it replaces a snapshot that they took.
func upgradeDev(s *site, runtime string) {
	t := s.t
	dev := []string{"dev", "--runtime", runtime, "--port", port, "--spares", "0"}
	server, _ := s.old.Start(dev...)
	s.old.Run("run", "--sandbox", "app")
	testkit.Check(t, server.Cmd.Process.Kill())
	_ = server.Wait()

	server, _ = s.today.Start(dev...)
	said := server.Stderr.String()
	testkit.Contains(t, said, "Cleared the guests (1)")
	if strings.Contains(said, "of no use") {
		t.Error("dev took the old snapshot for a damaged one")
	}
	s.today.AwaitGuests(0)
	id := s.today.ID("run", "--sandbox", "app")
	first := s.state(id)
	if version := first.Env["AWS_LAMBDA_MICROVM_IMAGE_VERSION"]; version != "2.0" {
		t.Errorf("the version after the old 1.0 is %q", version)
	}
	s.checkEgress(id)
	testkit.Check(t, server.Interrupt())

	s.today.Start(dev...)
	if again := s.state(s.today.ID("run", "--sandbox", "app")); again.StartID != first.StartID {
		t.Error("the next start did not use the new snapshot")
	}
}
