//go:build linux

package install

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestMakeInstallAndUninstall(t *testing.T) {
	need(t, "make")
	root := t.TempDir()
	p := newProject(t, filepath.Join(root, "opt/my tools/bin"))
	runMake := func(target string) {
		// Other tests are running what `build` would replace.
		run(t, exec.Command("make", "-C", checkout, "--assume-old=build", target, "DESTDIR="+root, "PREFIX=/opt/my tools"))
	}
	runMake("install")
	lacks(t, p.invoke("one"), "with Go")
	checkAWSHelpers(t, p.Programs)
	completion, err := os.ReadFile(filepath.Join(root, "opt/my tools/share/zsh/site-functions/_sandpit"))
	testkit.Check(t, err)
	testkit.Contains(t, string(completion), "#compdef sandpit")

	runMake("uninstall")
	testkit.Check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			t.Errorf("%s is left", path)
		}
		return err
	}))
}

// What `go install` leaves: on Linux a placeholder for sandpit-runsc, and elsewhere no sandpit-guest.
func TestHelpersThatGoInstallCannotGiveAreBuiltOnce(t *testing.T) {
	p := newProject(t, t.TempDir())
	copyProgram(t, filepath.Join(testkit.Programs(t), "sandpit"), filepath.Join(p.Programs, "sandpit"))
	testkit.GoBuild(t, testkit.Module+"/cmd/sandpit-runsc", filepath.Join(p.Programs, "sandpit-runsc"))

	p.Env = append(p.Env, "GOPROXY=off")
	_, stderr := p.sandpit(1, "invoke", "--local", "--sandbox", "one")
	testkit.Contains(t, stderr, "sandpit-guest is neither in", "building it failed", "make install")

	p.shareGoCaches()
	testkit.Contains(t, p.invoke("one"), "sandpit-guest is neither in", "sandpit-runsc was built without", "Building it once with Go")
	lacks(t, p.invoke("one"), "with Go")
}

// shareGoCaches lets sandpit build with this machine's modules and compiled packages.
func (p *project) shareGoCaches() {
	for _, name := range []string{"GOCACHE", "GOMODCACHE"} {
		p.Env = append(p.Env, name+"="+strings.TrimSpace(run(p.t, exec.Command("go", "env", name))))
	}
}
