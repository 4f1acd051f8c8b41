package helpers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit"
	"github.com/sandpit/sandpit/internal/runtime/gvisor/gvisorpatch"
)

// unusedRetention is how long another release's helpers stay after their last use.
const unusedRetention = 30 * 24 * time.Hour

// cachedBuild returns the helper that belongs to this program's source, and builds it the first time.
func cachedBuild(name, why string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	source, err := gvisorpatch.Hash(sandpit.HelperSource, ".")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "sandpit", "programs", source+"-"+runtime.GOARCH)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	_ = os.Chtimes(dir, time.Time{}, time.Now()) // at worst it is built again
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}

	goTool, err := findGo()
	if err != nil {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "%s.\nBuilding it once with Go, into %s. This can take a few minutes.\n", why, dir)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	lock := flock.New(filepath.Join(dir, "lock"))
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", err
	}
	if _, err := os.Stat(path); err == nil { // another process was first
		return path, nil
	}
	removeUnused(filepath.Dir(dir))
	return path, compile(ctx, goTool, path)
}

// findGo prefers the toolchain that built this program, which is new enough and has the modules.
func findGo() (string, error) {
	if root := runtime.GOROOT(); root != "" { //nolint:staticcheck // the root of the build is what is wanted
		if path, err := exec.LookPath(filepath.Join(root, "bin", "go")); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath("go")
	if err != nil {
		return "", errors.New("there is no go on PATH")
	}
	return path, nil
}

// compile builds the command that path is named for. The caller holds the lock of its directory.
func compile(ctx context.Context, goTool, path string) error {
	source := filepath.Join(filepath.Dir(path), "source")
	defer os.RemoveAll(source)
	if err := errors.Join(os.RemoveAll(source), os.CopyFS(source, sandpit.HelperSource)); err != nil {
		return err
	}
	built := filepath.Join(source, "built")
	if err := build(ctx, goTool, source, filepath.Base(path), built); err != nil {
		return err
	}
	// The mode ignores the umask, because guests that root starts run as nobody.
	if err := os.Chmod(built, 0o755); err != nil {
		return err
	}
	return os.Rename(built, path)
}

// build compiles a helper from the source in checkout, into the file out. Both paths are absolute.
func build(ctx context.Context, goTool, checkout, name, out string) error {
	// Neither the commit nor the directory may affect the binary, because any change to a helper invalidates every snapshot.
	args, processor := []string{"build", "-buildvcs=false", "-trimpath", "-mod=readonly", "-o", out}, runtime.GOARCH
	if suffix, ok := strings.CutPrefix(name, OnAWS+"-"); ok {
		name, processor, args = OnAWS, suffix, append(args, "-ldflags=-s -w") // it is sent to each MicroVM
	}
	cmd := exec.CommandContext(ctx, goTool, append(args, "./cmd/"+name)...)
	cmd.Dir = checkout
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+processor, "GOWORK=off")
	if name == Runsc {
		if err := gvisorpatch.Prepare(ctx, goTool, checkout); err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, gvisorpatch.Env(checkout)...)
	}
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, bytes.TrimSpace(output))
	}
	return nil
}

func removeUnused(parent string) {
	entries, _ := os.ReadDir(parent) // what is left, a later build removes
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > unusedRetention {
			_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
}
