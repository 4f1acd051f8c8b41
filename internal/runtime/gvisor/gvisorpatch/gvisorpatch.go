// Package gvisorpatch makes the gVisor that sandpit-runsc is built from: a copy
// of the module that go.mod pins, with the changes in the folder gvisor.
package gvisorpatch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"time"

	"github.com/gofrs/flock"
)

// Tag is the build tag of the files that compile only against the patched gVisor.
const Tag = "patchedgvisor"

const (
	modulePath = "gvisor.dev/gvisor"
	changesDir = "gvisor"
	// workDir is in the checkout, where its dot hides it from Go's tools.
	workDir = ".gvisor"
)

// Env holds the variables with which Go's tools use the patched gVisor of a prepared checkout, whose path is absolute.
func Env(checkout string) []string {
	return []string{
		"CGO_ENABLED=0", // gVisor starts itself again in an empty root
		"GOWORK=" + filepath.Join(checkout, workDir, "go.work"),
		// With -trimpath, all checkouts share what Go's cache holds of it.
		"GOFLAGS=" + os.Getenv("GOFLAGS") + " -mod=readonly -tags=" + Tag + " -trimpath -buildvcs=false",
	}
}

// Prepare brings the patched copy in a checkout up to date. Several processes may call it at once.
func Prepare(ctx context.Context, goTool, checkout string) error {
	work := filepath.Join(checkout, workDir)
	if err := os.MkdirAll(work, 0o755); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(work, "lock"))
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	source := os.DirFS(checkout)
	stamp, err := Hash(source, "go.mod", changesDir)
	if err != nil {
		return err
	}
	stampFile, patched := filepath.Join(work, "stamp"), filepath.Join(work, "module")
	if last, _ := os.ReadFile(stampFile); string(last) == stamp {
		return nil
	}
	pinned, err := download(ctx, goTool, checkout)
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(stampFile), os.RemoveAll(patched), os.CopyFS(patched, os.DirFS(pinned))); err != nil {
		return err
	}
	if err := errors.Join(applyChanges(source, patched), writeWorkspace(source, work)); err != nil {
		return err
	}
	return os.WriteFile(stampFile, []byte(stamp), 0o644)
}

// Hash identifies the names and contents of all files at or below the given paths.
func Hash(files fs.FS, paths ...string) (string, error) {
	hash := sha256.New()
	for _, top := range paths {
		err := fs.WalkDir(files, top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := fs.ReadFile(files, name)
			fmt.Fprintf(hash, "%s %d\n%s", name, len(content), content)
			return err
		})
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}

// download returns the pinned module's folder in Go's module cache, checked against go.sum.
func download(ctx context.Context, goTool, checkout string) (string, error) {
	cmd := exec.CommandContext(ctx, goTool, "mod", "download", "-json", modulePath)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = checkout, &stderr
	cmd.Env = append(os.Environ(), "GOWORK=off")
	output, err := cmd.Output()
	var module struct{ Dir, Error string }
	if err := errors.Join(json.Unmarshal(output, &module), err); err != nil {
		return "", fmt.Errorf("downloading %s: %w\n%s%s", modulePath, err, module.Error, stderr.String())
	}
	return module.Dir, nil
}

// applyChanges reports every patch that fails, since a new gVisor may break several.
func applyChanges(source fs.FS, dir string) error {
	module, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer module.Close()
	patches, failure := fs.Glob(source, changesDir+"/patches/*.patch")
	for _, name := range patches {
		if err := applyPatch(source, name, module); err != nil {
			failure = errors.Join(failure, fmt.Errorf("%s: %w", name, err))
		}
	}
	added, err := fs.Sub(source, path.Join(changesDir, "_files"))
	if err == nil {
		err = os.CopyFS(dir, added) // which refuses to replace a file of gVisor's
	}
	return errors.Join(failure, err)
}

func applyPatch(source fs.FS, name string, module *os.Root) error {
	text, err := fs.ReadFile(source, name)
	if err != nil {
		return err
	}
	hunks, err := parsePatch(string(text))
	for _, h := range hunks {
		err = errors.Join(err, h.apply(module))
	}
	return err
}

var goVersion = regexp.MustCompile(`(?m)^go \S+`)

// writeWorkspace writes the go.work that puts the copy in place of the pinned module.
func writeWorkspace(source fs.FS, work string) error {
	goMod, err := fs.ReadFile(source, "go.mod")
	if err != nil {
		return err
	}
	workspace := fmt.Appendf(nil, "%s\nuse ..\nreplace %s => ./module\n", goVersion.Find(goMod), modulePath)
	return os.WriteFile(filepath.Join(work, "go.work"), workspace, 0o644)
}
