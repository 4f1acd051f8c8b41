package helpers

import (
	"os"
	"os/exec"
	"testing"

	"github.com/sandpit/sandpit"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/gvisorpatch"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestTheEmbeddedSourceHasAllThatTheHelpersImport(t *testing.T) {
	dir := t.TempDir()
	testkit.Check(t, os.CopyFS(dir, sandpit.HelperSource))
	cmd := exec.Command("go", "list", "-deps", "-tags="+gvisorpatch.Tag, "-f", "{{with .Error}}{{.}}{{end}}", "./cmd/"+Runsc, "./cmd/"+Guest, "./cmd/"+OnAWS)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOOS=linux", "CGO_ENABLED=0", "GOWORK=off")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("add the missing package to the go:embed lines of source.go: %v\n%s", err, output)
	}
}
