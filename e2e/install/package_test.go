//go:build linux

package install

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

const version = "1.2.0+3.gabc1234"

// release runs GoReleaser for the linux/amd64 packages alone. It leaves out -trimpath where `make build` does, or it
// would compile everything again, and compression, which takes longer than all the rest.
func release(t *testing.T) (packages string) {
	t.Helper()
	goreleaser := func(args ...string) {
		cmd := exec.Command("goreleaser", args...)
		cmd.Dir, cmd.Env = checkout, append(os.Environ(), "SANDPIT_VERSION="+version)
		run(t, cmd)
	}
	goreleaser("check")
	text, err := os.ReadFile(filepath.Join(checkout, ".goreleaser.yaml"))
	testkit.Check(t, err)
	// GoReleaser's patterns cannot lead out of the checkout.
	const relative = "dist/test/"
	dir := filepath.Join(checkout, relative)
	testkit.Check(t, os.RemoveAll(dir))
	t.Cleanup(func() {
		testkit.Check(t, os.RemoveAll(dir))
		_ = os.Remove(filepath.Dir(dir)) // unless it holds a release
	})
	config := regexp.MustCompile(`targets: .*`).ReplaceAllString(string(text), "targets: [linux_amd64]")
	config = strings.NewReplacer("dist/", relative, "[-trimpath", "[-trimpath=false",
		"[tar.gz]", "[tar]", "[deb]", "[deb]\n    deb: {compression: none}").Replace(config)
	testkit.WriteTree(t, dir, map[string]string{"config.yaml": config})
	goreleaser("release", "--snapshot", "--config", relative+"config.yaml")
	return filepath.Join(dir, "packages")
}

func only(t *testing.T, dir, pattern string) string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(found) != 1 {
		t.Fatalf("%s matches %v in %s: %v", pattern, found, dir, err)
	}
	return found[0]
}

func TestThePackagesRunWhereTheyAreUnpacked(t *testing.T) {
	need(t, "goreleaser", "git", "tar", "sha256sum", "dpkg-deb")
	packages := release(t)
	verify := exec.Command("sha256sum", "--check", "checksums.txt")
	verify.Dir = packages
	testkit.Contains(t, run(t, verify), ".deb: OK", ".tar: OK")
	archive, deb := only(t, packages, "*.tar"), only(t, packages, "*.deb")

	check := func(t *testing.T, programs, notices, completion string) {
		p := newProject(t, programs)
		stdout, _ := p.sandpit(0, "--version")
		testkit.Contains(t, stdout, "sandpit version "+version+" ")
		lacks(t, p.invoke("one"), "with Go")
		checkAWSHelpers(t, programs)
		testkit.Contains(t, run(t, exec.Command("cat", completion)), "__start_sandpit")

		text := run(t, exec.Command("cat", notices))
		testkit.Contains(t, text, "The Go standard library: LICENSE", "LICENSE-botocore.txt", "Apache License")
		for _, name := range []string{"sandpit", "sandpit-runsc", "sandpit-guest", "sandpit-helper-amd64", "sandpit-helper-arm64"} {
			built, err := buildinfo.ReadFile(filepath.Join(programs, name))
			testkit.Check(t, err)
			for _, module := range built.Deps {
				testkit.Contains(t, text, "\n"+module.Path+" "+module.Version+": ")
			}
		}
	}
	t.Run("archive", func(t *testing.T) {
		dir := t.TempDir()
		run(t, exec.Command("tar", "-xf", archive, "-C", dir, "--strip-components=1"))
		check(t, dir, dir+"/THIRD-PARTY-NOTICES", dir+"/completions/sandpit.bash")
	})
	t.Run("deb", func(t *testing.T) {
		dir := t.TempDir()
		run(t, exec.Command("dpkg-deb", "--raw-extract", deb, dir))
		check(t, dir+"/usr/bin", dir+"/usr/share/doc/sandpit/THIRD-PARTY-NOTICES", dir+"/usr/share/bash-completion/completions/sandpit")
		testkit.Contains(t, run(t, exec.Command("cat", dir+"/DEBIAN/conffiles")), "/etc/default/sandpit")
		testkit.Contains(t, run(t, exec.Command("cat", dir+"/lib/systemd/system/sandpit.service")), "ExecStart=/usr/bin/sandpit serve")
		for _, script := range []string{"postinst", "prerm", "postrm"} {
			run(t, exec.Command("sh", "-n", dir+"/DEBIAN/"+script))
		}
	})
}
