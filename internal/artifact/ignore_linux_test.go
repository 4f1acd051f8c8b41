package artifact_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAnIgnoreFileCannotHangAListing(t *testing.T) {
	huge := testkit.WriteTree(t, t.TempDir(), map[string]string{"Dockerfile": "", ".dockerignore": strings.Repeat("#\n", 1<<20)})
	pipe := testkit.WriteTree(t, t.TempDir(), map[string]string{"Dockerfile": ""})
	testkit.Check(t, syscall.Mkfifo(filepath.Join(pipe, ".dockerignore"), 0o600))
	for _, dir := range []string{huge, pipe} {
		if _, err := artifact.List(dir); err == nil || !strings.Contains(err.Error(), "not a regular file of at most 1 MiB") {
			t.Errorf("got %v", err)
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := artifact.ListContext(ctx, testkit.WriteTree(t, t.TempDir(), map[string]string{"Dockerfile": ""})); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled listing gave %v", err)
	}
}
