//go:build linux

package install

import (
	"archive/zip"
	"debug/buildinfo"
	"debug/elf"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

func checkAWSHelpers(t *testing.T, programs string) {
	t.Helper()
	for processor := range machines {
		checkAWSHelper(t, filepath.Join(programs, "sandpit-helper-"+processor), processor)
	}
}

// checkAWSHelper wants a program that runs in any image, is small, and does not change with the commit or the directory.
func checkAWSHelper(t *testing.T, path, processor string) {
	t.Helper()
	if mode := testkit.Must(os.Stat(path))(t).Mode(); mode != 0o755 {
		t.Errorf("%s has the mode %v", path, mode)
	}
	program := testkit.Must(elf.Open(path))(t)
	defer program.Close()
	if program.Machine != machines[processor] {
		t.Errorf("%s is for %v", path, program.Machine)
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
		t.Errorf("%s is not static", path)
	}
	if program.Section(".symtab") != nil {
		t.Errorf("%s is not stripped", path)
	}
	built := testkit.Must(buildinfo.ReadFile(path))(t).String()
	testkit.Contains(t, built, "/cmd/sandpit-helper\n", "GOOS=linux", "-trimpath=true")
	lacks(t, built, "vcs")
}

func TestTheHelperForTheOtherProcessorIsBuiltOnce(t *testing.T) {
	processor, architecture := "arm64", "arm64"
	if runtime.GOARCH == "arm64" {
		processor, architecture = "amd64", "x86_64"
	}
	p := newProject(t, t.TempDir())
	copyProgram(t, filepath.Join(testkit.Programs(t), "sandpit"), filepath.Join(p.Programs, "sandpit"))
	testkit.WriteTree(t, p.Dir, map[string]string{
		"serverless.yml": "service: shop\nprovider: {name: aws}\nsandboxes:\n  one: {image: debian, execHelper: true, architecture: " + architecture + "}\n",
	})
	cache := t.TempDir()
	p.Env = append(p.Env, "GOPROXY=off", "XDG_CACHE_HOME="+cache)
	p.shareGoCaches()
	args := []string{"package", "--bucket", "ours", "--base-image-version", "3"}

	_, stderr := p.sandpit(0, args...)
	testkit.Contains(t, stderr, "sandpit-helper-"+processor+" is neither in", "Building it once with Go")
	_, stderr = p.sandpit(0, args...)
	lacks(t, stderr, "with Go")

	helper := only(t, cache, "sandpit/programs/*/sandpit-helper-*")
	checkAWSHelper(t, helper, processor)
	archive := testkit.Must(zip.OpenReader(only(t, p.Dir, ".serverless/sandboxes/*.zip")))(t)
	defer archive.Close()
	if packaged := testkit.Must(fs.ReadFile(archive, ".sandpit-helper"))(t); !strings.Contains(string(packaged), string(testkit.Must(os.ReadFile(helper))(t))) {
		t.Error("the zip does not hold the helper that was built")
	}
}
