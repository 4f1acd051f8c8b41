//go:build linux

// Package runtimetest is the behaviour suite that every runtime passes. It
// runs real guests, so for a runtime with a gateway the package's TestMain must
// call testkit.Isolate.
package runtimetest

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

// Factory makes a runtime that lasts as long as the test.
type Factory func(t *testing.T, network egress.Policy) runtime.Runtime

// DiskMaker turns a root directory into a [runtime.Spec.Disk] that lasts as long as the test.
type DiskMaker func(t *testing.T, root string) (disk string)

// Subject is a runtime under test.
type Subject struct {
	New  Factory
	Disk DiskMaker
	// GuestDir is where an Adopter keeps a guest's files.
	GuestDir func(rt runtime.Runtime, id string) string
	// Withheld is a mask of capabilities that this machine may be unable to grant.
	Withheld uint64
}

// ProbeSpec returns the spec of an image that holds the probe, and a user named worker.
// Any further files are in /bin.
func ProbeSpec(t *testing.T, makeDisk DiskMaker, programs map[string][]byte) runtime.Spec {
	t.Helper()
	root := testkit.WriteTree(t, filepath.Join(t.TempDir(), "root"), map[string]string{
		"etc/passwd": "root:x:0:0::/root:/bin/sh\nworker:x:1234:1234::/home/worker:/bin/sh\n",
		"data/seed":  "from the image",
	})
	testkit.GoBuild(t, probe.Package, filepath.Join(root, "bin", "probe"))
	for name, content := range programs {
		testkit.Check(t, os.WriteFile(filepath.Join(root, "bin", name), content, 0o755))
	}
	return runtime.Spec{
		Disk: makeDisk(t, root),
		App:  guest.App{Args: []string{"probe"}},
		Size: runtime.Size{MemoryMiB: 2048, CPUs: 2, DiskGiB: 8},
	}
}

// Running is an active guest whose app is the probe.
type Running struct {
	runtime.Guest
	testkit.App

	mu    sync.Mutex
	lines []runtime.Line
}

var metadata = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write([]byte("metadata at " + r.URL.Path)) })

// Activate takes a guest into use, and stops it when the test ends.
func Activate(t *testing.T, g runtime.Guest) *Running {
	t.Helper()
	t.Cleanup(g.Stop)
	r := &Running{Guest: g}
	r.App = testkit.App{T: t, URL: "http://guest", Client: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return g.Dial(ctx, 8080) },
	}}}
	testkit.Check(t, g.Activate(t.Context(), runtime.Attachment{Metadata: metadata, Print: func(line runtime.Line) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines = append(r.lines, line)
	}}))
	return r
}

// Start boots a guest and waits until the probe listens.
func Start(t *testing.T, rt runtime.Runtime, spec runtime.Spec) *Running {
	t.Helper()
	g, err := rt.Start(t.Context(), spec)
	testkit.Check(t, err)
	r := Activate(t, g)
	testkit.Eventually(t, "the probe listens", func() bool {
		activity, err := g.Activity(t.Context())
		testkit.Check(t, err)
		return slices.Contains(activity.Ports, 8080)
	})
	return r
}

func restore(t *testing.T, rt runtime.Runtime, spec runtime.Spec, snapshot string) *Running {
	t.Helper()
	g, err := rt.(runtime.Restorer).Restore(t.Context(), spec, snapshot)
	testkit.Check(t, err)
	return Activate(t, g)
}

// saveAndStop returns the directory of the guest's snapshot.
func (r *Running) saveAndStop() string {
	r.T.Helper()
	dir := r.T.TempDir()
	testkit.Check(r.T, r.Guest.(runtime.Savable).Snapshot(r.T.Context(), dir))
	r.Stop()
	return dir
}

// Lines returns the guest's output so far.
func (r *Running) Lines() []runtime.Line {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.lines)
}

// AwaitLine waits for a line of the stream that contains text.
func (r *Running) AwaitLine(stream runtime.Stream, text string) {
	r.T.Helper()
	testkit.Eventually(r.T, "the guest prints "+text, func() bool {
		return slices.ContainsFunc(r.Lines(), func(l runtime.Line) bool { return l.Stream == stream && strings.Contains(l.Text, text) })
	})
}

// HogSpec is a small guest whose app takes as much of a resource as it is asked to.
func HogSpec(t *testing.T, makeDisk DiskMaker, memoryMiB int) runtime.Spec {
	t.Helper()
	root := t.TempDir()
	testkit.GoBuild(t, testkit.Module+"/internal/testkit/hog", filepath.Join(root, "hog"))
	return runtime.Spec{Disk: makeDisk(t, root), App: guest.App{Args: []string{"/hog"}}, Size: runtime.Size{MemoryMiB: memoryMiB, CPUs: 1, DiskGiB: 1}}
}
