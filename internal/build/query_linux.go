package build

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/build/child"
	"github.com/sandpit/sandpit/internal/runtime/host/userns"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// CacheSize returns the space that the cache takes, without waiting for a build.
func (b *Builder) CacheSize(ctx context.Context) (int64, error) {
	if bytes, err := fsutil.Size(b.Dir); err == nil {
		return bytes, nil
	}
	// A normal user can enter the directories of subordinate ids only as the builder does.
	return query[int64](ctx, child.QuerySize, b.Dir)
}

// HasIDRanges starts a builder, and reports whether it got more ids than root's.
func HasIDRanges(ctx context.Context) (bool, error) {
	mapping, err := query[userns.Mapping](ctx, child.QueryMapping)
	return err == nil && !mapping.Single, err
}

func query[T any](ctx context.Context, args ...string) (answer T, err error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return answer, err
	}
	defer reader.Close()
	builder, err := userns.Command{
		Args:       append([]string{child.Name}, args...),
		Namespaces: unix.CLONE_NEWPID,
		Files:      []*os.File{nil, writer, writer},
	}.Start()
	writer.Close()
	if err != nil {
		return answer, userns.ExplainNamespaceFailure(err)
	}
	defer context.AfterFunc(ctx, func() { _ = builder.Kill() })()
	output, _ := io.ReadAll(reader) // truncated output fails to parse below
	if ended, err := builder.Wait(); err != nil || !ended.Success() {
		return answer, fmt.Errorf("the builder stopped unexpectedly (%v): %s", ended, output)
	}
	err = json.Unmarshal(output, &answer)
	return answer, err
}
