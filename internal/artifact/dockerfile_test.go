package artifact

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// shipped zips and unpacks a selection, and returns the Dockerfile and the other files that its builder then sees.
func shipped(t *testing.T, rules Rules) (dockerfile, others string) {
	t.Helper()
	files, _, err := Select(rules)
	must(t, err)
	var zipped bytes.Buffer
	must(t, files.WriteZip(&zipped))
	dir := t.TempDir()
	must(t, os.CopyFS(dir, testkit.Must(zip.NewReader(bytes.NewReader(zipped.Bytes()), int64(zipped.Len())))(t)))
	var names []string
	for _, entry := range list(t, dir).Entries {
		if entry.Path != Dockerfile {
			names = append(names, entry.Path)
		}
	}
	return string(testkit.Must(os.ReadFile(filepath.Join(dir, Dockerfile)))(t)), strings.Join(names, " ")
}

func TestAnImageIsADockerfileAlone(t *testing.T) {
	if dockerfile, others := shipped(t, Rules{Image: "python:3.13"}); dockerfile != "FROM python:3.13\n" || others != "" {
		t.Errorf("got %q and %q", dockerfile, others)
	}
}

func TestAnotherDockerfileHasItsOwnIgnoreFile(t *testing.T) {
	service := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"app/Dockerfile": "usual", "app/Dockerfile.dockerignore": "a", "app/.dockerignore": "b",
		"app/a": "", "app/b": "", "app/c": "", "prod.Dockerfile": "chosen",
	})
	rules := Rules{ServiceDir: service, Dir: filepath.Join(service, "app"), Dockerfile: filepath.Join(service, "prod.Dockerfile")}
	if dockerfile, others := shipped(t, rules); dockerfile != "chosen" || others != ".dockerignore a c" {
		t.Errorf("got %q and %q", dockerfile, others)
	}
	write(t, service, "prod.Dockerfile.dockerignore", "c")
	if _, others := shipped(t, rules); others != "a b" {
		t.Errorf("with its own ignore file: %q", others)
	}
}

func TestNothingBringsBackASecret(t *testing.T) {
	service := tree(t, "app/a app/.npmrc app/keys/token app/ignored")
	write(t, service, "app/Dockerfile", "COPY .npmrc keys /")
	write(t, service, "app/.dockerignore", "ignored")
	for _, rules := range []Rules{shared(), own("app/**")} {
		rules.Secrets = []string{hostPath(service, "app/.npmrc"), hostPath(service, "app/keys/token"), hostPath(service, "app/ignored")}
		names, notices := selectIn(t, service, rules)
		if names != ".dockerignore a" || len(notices) != 1 || !strings.Contains(notices[0], "left out .npmrc, keys/token, where a build secret is kept") {
			t.Errorf("got %q and %q", names, notices)
		}
	}
}

func TestWatchFollowsAnotherDockerfile(t *testing.T) {
	root := tree(t, "app/a app/b docker/prod")
	write(t, root, "app/.dockerignore", "b")
	write(t, root, "docker/prod.dockerignore", "a")
	changes, err := Watch(t.Context(), []Source{{hostPath(root, "app"), hostPath(root, "docker/prod")}}, nil, ignoreNothing)
	must(t, err)
	w := watching{t, root, changes}
	w.edit("docker/prod")
	write(t, root, "app/a", "ignored")
	w.edit("app/b")
	w.edit("docker/prod.dockerignore")
	w.edit("app/a")
}
