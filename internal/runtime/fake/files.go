package fake

import (
	"context"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

func (g *Guest) CallFiles(ctx context.Context, _ guest.FileRequest, _ tree.Sink) error {
	return g.runtime.call(ctx, ReadFiles, g, errNoFiles)
}

func (g *Guest) SendFiles(ctx context.Context, _ guest.FileRequest, _ tree.Source) error {
	return g.runtime.call(ctx, WriteFiles, g, errNoFiles)
}

func (g *Guest) WatchFiles(ctx context.Context, _ guest.FileRequest, _ func([]guest.FileEvent) error) error {
	return g.runtime.call(ctx, ReadFiles, g, errNoFiles)
}

func errNoFiles() error {
	return &guest.Failure{Message: "a fake guest has no files", Missing: guest.MissingPath}
}
