package artifact

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Bootstrap is the program that Lambda's custom runtimes start.
const Bootstrap = "bootstrap"

// CompileGo builds the main package in dir as [Bootstrap], in the directory out.
// The same source and Go release give the same bytes, wherever they lie.
func CompileGo(ctx context.Context, dir, goarch, out string) (*Files, error) {
	program := filepath.Join(out, Bootstrap)
	// The tag drops the part of aws-lambda-go that only the retired go1.x runtime used.
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=", "-tags=lambda.norpc", "-o", program, ".")
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+goarch, "GOAMD64=v1", "GOARM64=v8.0")
	switch output, err := cmd.CombinedOutput(); {
	case errors.Is(err, exec.ErrNotFound):
		return nil, errors.New("its handler is Go, and there is no `go` on the PATH\nInstall Go from https://go.dev/dl, or name a ready zip in its package.artifact")
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("`go build` failed in %s (%w):\n%s", dir, err, bytes.TrimSpace(output))
	}
	// For any other package, Go writes an archive and succeeds.
	executable, err := elf.Open(program)
	if err != nil {
		return nil, fmt.Errorf("%s is not a main package\nSet the handler to the directory that has func main", dir)
	}
	defer executable.Close()
	info, err := os.Stat(program)
	if err != nil {
		return nil, err
	}
	return &Files{Root: out, Entries: []Entry{{Path: Bootstrap, Mode: 0o755, Size: info.Size()}}}, nil
}
