package helpers

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// The helpers are stand-ins, since what is tested is how the Makefile builds them.
func TestMakeBuildsTheSameHelpersAtEachCommit(t *testing.T) {
	const empty = "package main\n\nfunc main() {}\n"
	goMod := string(testkit.Must(os.ReadFile("../../../go.mod"))(t))
	header, _, _ := strings.Cut(goMod, "\nrequire")
	checkout := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"Makefile":                  string(testkit.Must(os.ReadFile("../../../Makefile"))(t)),
		"go.mod":                    header,
		"cmd/sandpit/main.go":       empty,
		"cmd/" + Guest + "/main.go": empty,
		"cmd/" + OnAWS + "/main.go": empty,
		"cmd/" + Runsc + "/main.go": empty,
	})
	run := func(args ...string) {
		t.Helper()
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = checkout, append(os.Environ(), "GOFLAGS=-buildvcs=auto", "GOWORK=off", "GIT_CONFIG_GLOBAL="+os.DevNull)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
	}
	run("git", "init")
	built := map[string][]byte{}
	for _, commit := range []string{"first", "second"} {
		run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", commit)
		run("make", "build", "PATCHED=")
		for _, name := range []string{Guest, Runsc, OnAWS + "-amd64"} {
			program := testkit.Must(os.ReadFile(filepath.Join(checkout, "bin", name)))(t)
			if before := built[name]; before != nil && !bytes.Equal(program, before) {
				t.Errorf("%s changed with the commit", name)
			}
			built[name] = program
		}
	}
}
