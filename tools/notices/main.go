// Command notices writes the licences of all that is linked into one system's package.
//
//	notices GOOS GOARCH FILE
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/gvisorpatch"
)

// goPackage is described by `go help list`.
type goPackage struct {
	Dir, ImportPath string
	Standard        bool
	Module          struct {
		Path, Version, Dir string
		Main               bool
	}
}

var noticeName = regexp.MustCompile(`^(?i:licen[cs]e|copying|notice|patents)([-_.].*)?$`)

func main() {
	err := errors.New("usage: notices GOOS GOARCH FILE")
	if len(os.Args) == 4 {
		err = run(os.Args[1], os.Args[2], os.Args[3])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "notices:", err)
		os.Exit(1)
	}
}

func run(goos, goarch, file string) error {
	programs, err := list(goos, goarch, "./cmd/...")
	if err != nil {
		return err
	}
	guest, err := list("linux", goarch, "./cmd/sandpit-guest")
	if err != nil {
		return err
	}
	programs = append(programs, guest...)
	for _, processor := range []string{"amd64", "arm64"} { // every package has the helper for both
		helper, err := list("linux", processor, "./cmd/sandpit-helper")
		if err != nil {
			return err
		}
		programs = append(programs, helper...)
	}
	text, err := render(programs)
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, text, 0o644))
}

func list(goos, goarch, pattern string) ([]goPackage, error) {
	cmd := exec.Command("go", "list", "-deps", "-tags="+gvisorpatch.Tag, "-json=Dir,ImportPath,Standard,Module", pattern)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0"), os.Stderr
	output, err := cmd.Output()
	var packages []goPackage
	for decoder := json.NewDecoder(bytes.NewReader(output)); err == nil && decoder.More(); {
		var p goPackage
		err = decoder.Decode(&p)
		packages = append(packages, p)
	}
	return packages, err
}

func render(packages []goPackage) ([]byte, error) {
	notices := map[string]string{} // by title
	for _, p := range packages {
		owner, top := strings.TrimSpace(p.Module.Path+" "+p.Module.Version), p.Module.Dir
		if p.Standard {
			// Not its Root, which for a vendored package can name a module of the same path.
			owner, top = "The Go standard library", strings.TrimSuffix(p.Dir, filepath.FromSlash("/src/"+p.ImportPath))
		}
		found := noticesOf(p.Dir, top)
		if len(found) == 0 {
			return nil, fmt.Errorf("%s has no licence file", owner)
		}
		for _, name := range found {
			content, err := os.ReadFile(filepath.Join(top, name))
			if err != nil {
				return nil, err
			}
			if !p.Module.Main || name != "LICENSE" {
				notices[owner+": "+filepath.ToSlash(name)] = string(content)
			}
		}
	}
	text := []byte("sandpit's programs contain the following, each under its own terms.\n")
	for _, title := range slices.Sorted(maps.Keys(notices)) {
		text = fmt.Appendf(text, "\n%s\n%s\n%[1]s\n\n%[3]s\n", strings.Repeat("=", 80), title, strings.TrimSpace(notices[title]))
	}
	return text, nil
}

// noticesOf looks in dir and in its parents up to top, since a part of a module may have terms of its own.
func noticesOf(dir, top string) (names []string) {
	for ; len(dir) >= len(top); dir = filepath.Dir(dir) {
		entries, _ := os.ReadDir(dir) // go has just read it
		for _, entry := range entries {
			if name := entry.Name(); !entry.IsDir() && noticeName.MatchString(name) && filepath.Ext(name) != ".go" {
				names = append(names, filepath.Join(dir, name)[len(top)+1:])
			}
		}
	}
	return names
}
