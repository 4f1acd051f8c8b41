//go:build linux

package gvisor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/runsc"
	"github.com/sandpit/sandpit/internal/runtime/host/process"
	"github.com/sandpit/sandpit/internal/runtime/layers"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// A snapshot is stateFile and a chain of layers. A guest's directory has links to its last chain, which the next one builds on.
// We write every file ourselves: a sentry that had one open for writing could keep it, and change it later.
const stateFile = "checkpoint.img"

// unlayeredFiles are a snapshot of the first release's programs, in the order in which gVisor takes them.
var unlayeredFiles = []string{stateFile, "pages_meta.img", "pages.img"}

// shareAboveBytes is how many pages of its own a guest keeps after a snapshot, apart from hot ones. Beyond that it drops them
// all and shares the snapshot's. Few are quicker to compare at the next snapshot than to fault in again.
const shareAboveBytes = 32 << 20

var errStateTooLarge = errors.New("the state of the guest's kernel is larger than its size allows")

// restore loads the snapshot in dir, whose chain the sentry was booted with.
func (g *Guest) restore(ctx context.Context, dir string, chain *layers.Chain) error {
	names := unlayeredFiles
	if g.config.Layered {
		names = []string{stateFile}
		if err := chain.LinkTo(g.dir); err != nil {
			return err
		}
		g.noteSharing()
	}
	var opened process.Files
	defer opened.Close()
	var files []*os.File
	for _, name := range names {
		files = append(files, opened.Add(os.Open(filepath.Join(dir, name))))
	}
	if opened.Err != nil {
		return opened.Err
	}
	return g.sentry.Restore(ctx, files...)
}

// checkpoint writes the snapshot of a paused guest. Even if ctx ends, it returns only when the sentry is done.
func (g *Guest) checkpoint(ctx context.Context, dir string) error {
	write := g.writeUnlayered
	if g.config.Layered {
		write = g.writeLayered
	}
	names, err := write(ctx, dir)
	if err != nil {
		return err
	}
	return manifest.Write(&g.runtime.checksums, dir, names, g.config)
}

func (g *Guest) writeLayered(ctx context.Context, dir string) (names []string, err error) {
	exchange, err := g.sentry.ExchangePages(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	defer exchange.Close()
	state, sentryEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { state.Close() })()

	var stateErr, pagesErr error
	var writing sync.WaitGroup
	writing.Go(func() {
		defer state.Close()
		stateErr = g.writeState(dir, state)
	})
	writing.Go(func() {
		defer exchange.Close()
		names, pagesErr = g.writePages(ctx, dir, exchange)
	})
	err = g.sentry.Checkpoint(context.WithoutCancel(ctx), sentryEnd)
	sentryEnd.Close()
	exchange.Close()
	writing.Wait()
	if err != nil && (errors.Is(pagesErr, net.ErrClosed) || errors.Is(pagesErr, io.EOF)) {
		pagesErr = nil // it only followed from the sentry's failure
	}
	return append(names, stateFile), cmp.Or(context.Cause(ctx), stateErr, pagesErr, err)
}

func (g *Guest) writeState(dir string, state io.Reader) error {
	file, err := fsutil.CreateChecksummed(filepath.Join(dir, stateFile))
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.CopyN(file, state, g.config.maxStateBytes()); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errStateTooLarge)
	}
	_, err = file.Finish(&g.runtime.checksums)
	return err
}

// writePages writes the chain in dir, and returns the names of its files.
func (g *Guest) writePages(ctx context.Context, dir string, exchange runsc.PageExchange) ([]string, error) {
	pages, err := exchange.Receive(g.config.maxPagesBytes())
	if err != nil {
		return nil, err
	}
	defer pages.Close()
	last, err := layers.Open(g.dir)
	if errors.Is(err, fs.ErrNotExist) && len(pages.Shared) == 0 {
		last = &layers.Chain{}
	} else if err != nil {
		return nil, err
	}
	defer last.Close()

	writer := layers.Writer{Last: last, Checksums: &g.runtime.checksums}
	if _, err := writer.Write(ctx, dir, layers.Content{Unchanged: pages.Shared, Touched: pages.Own, Pages: pages}); err != nil {
		return nil, err
	}
	next, err := layers.Open(dir)
	if err != nil {
		return nil, err
	}
	defer next.Close()
	// This comes first. Whatever the sentry shares, before or after Finish, must be in the chain of its directory.
	if err := next.LinkTo(g.dir); err != nil {
		return nil, err
	}
	if !g.shouldShare(pages, last.Index, next.Index) {
		return next.Names(), exchange.Finish()
	}
	if g.runtime.durable { // a write that failed later would lose the only copy
		if err := next.Sync(); err != nil {
			return nil, err
		}
	}
	g.noteSharing()
	return next.Names(), exchange.Finish(next.Files...)
}

// shouldShare reports whether moving to the next chain would free much: pages of the guest's own, or layers that only it still needs.
func (g *Guest) shouldShare(pages runsc.Pages, last, next layers.Index) bool {
	var dropped int64
	for _, layer := range last.Layers {
		if !slices.Contains(next.Layers, layer) {
			dropped += layer.Checksum.Bytes
		}
	}
	return !g.runtime.noSharing && (layers.Total(pages.Own) > shareAboveBytes+g.hot.copiedBytes || dropped > shareAboveBytes)
}

// writeUnlayered has the sentry write to files with no name, and copies those.
func (g *Guest) writeUnlayered(ctx context.Context, dir string) ([]string, error) {
	var opened process.Files
	defer opened.Close()
	var files []*os.File
	for range unlayeredFiles {
		files = append(files, opened.Add(process.UnnamedFile(dir)))
	}
	if opened.Err != nil {
		return nil, opened.Err
	}
	if err := g.sentry.Checkpoint(context.WithoutCancel(ctx), files...); err != nil {
		return nil, err
	}
	for i, name := range unlayeredFiles {
		copied := opened.Add(fsutil.CreateAnew(filepath.Join(dir, name)))
		if opened.Err != nil {
			return nil, opened.Err
		}
		if err := fsutil.CopySparse(copied, files[i]); err != nil {
			return nil, err
		}
	}
	return unlayeredFiles, nil
}
