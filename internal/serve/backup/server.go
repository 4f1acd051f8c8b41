package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/snapshot"
)

// Catalog is the part of [catalog.Catalog] that a backup needs.
type Catalog interface {
	Export() ([]catalog.Image, []catalog.Connector)
}

// Server holds the parts of a running server that a backup uses.
type Server struct {
	// Dir is the server's directory, whose lock it holds.
	Dir     string
	Engine  *engine.Engine
	Catalog Catalog
	Log     *slog.Logger
}

// Listen serves backups until stop is called, which ends those in progress. First it removes the files that a killed server
// left.
//
// Each backup is one connection to a socket in the server's directory. It receives a listing, and then asks for each MicroVM
// in turn. The files are staged in directories that are removed when the connection closes.
func Listen(s Server) (stop func(), err error) {
	socket := filepath.Join(s.Dir, socketFile)
	if err := errors.Join(os.RemoveAll(socket), os.RemoveAll(filepath.Join(s.Dir, stagingDir))); err != nil {
		return nil, err
	}
	listener, err := listen(socket)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var work sync.WaitGroup
	work.Go(func() {
		for ctx.Err() == nil {
			conn, err := listener.Accept()
			if err == nil {
				work.Go(func() { s.serve(ctx, conn) })
			} else if ctx.Err() == nil {
				time.Sleep(100 * time.Millisecond) // out of descriptors, which may pass
			}
		}
	})
	return func() {
		cancel()
		listener.Close()
		os.Remove(socket)
		work.Wait()
	}, nil
}

func (s Server) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	requests, replies := json.NewDecoder(conn), json.NewEncoder(conn)
	staging, err := s.newStaging()
	if err != nil {
		_ = replies.Encode(listing{Format: format, Error: err.Error()}) // if it has gone, there is no one to tell
		return
	}
	s.Log.Info("backup began")
	defer s.Log.Info("backup ended")
	staged := []string{staging}
	defer func() {
		for _, dir := range staged {
			os.RemoveAll(filepath.Join(s.Dir, dir))
		}
	}()

	// MicroVMs are listed before versions. A live MicroVM keeps its version in the catalog, so none can lack its version.
	microVMs := s.Engine.List()
	l := s.linkVersions(staging)
	byID := map[string]*engine.MicroVM{}
	for _, vm := range slices.Backward(microVMs) {
		byID[vm.ID] = vm
		l.Records.MicroVMs = append(l.Records.MicroVMs, baseRecord(vm))
	}
	if replies.Encode(l) != nil {
		return
	}
	var last export
	for {
		var r request
		if requests.Decode(&r) != nil {
			return
		}
		if last.Temporary {
			os.RemoveAll(filepath.Join(s.Dir, last.Dir))
		}
		last = export{}
		if vm := byID[r.MicroVM]; vm != nil {
			last = s.export(ctx, vm, staging+"-"+vm.ID, r.Options) // outside staging, since a stuck copy may outlive that
		}
		if last.Dir != "" {
			staged = append(staged, last.Dir)
		}
		if ctx.Err() != nil || replies.Encode(last) != nil {
			return
		}
	}
}

// newStaging returns a directory relative to the server's.
func (s Server) newStaging() (string, error) {
	parent := filepath.Join(s.Dir, stagingDir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "")
	return filepath.Join(stagingDir, filepath.Base(dir)), err
}

// linkVersions hard-links each version's files, which protects them from deletion without locking the catalog. It rereads
// the catalog until it finds no new version. A version that is still listed then was complete when it was linked.
func (s Server) linkVersions(to string) listing {
	l := listing{Format: format, VersionsDir: to, Unlinked: map[string]string{}}
	tried := map[string]bool{}
	for again := true; again; {
		again = false
		l.Records.Images, l.Records.Connectors = s.Catalog.Export()
		for image, version := range l.Records.versions() {
			name := image.DirName(version.Name)
			if version.Result == nil || tried[name] {
				continue
			}
			tried[name], again = true, true
			if err := linkTree(filepath.Join(s.Dir, snapshot.VersionsDir, name), filepath.Join(s.Dir, to, name)); err != nil {
				l.Unlinked[name] = err.Error()
			}
		}
	}
	return l
}

func linkTree(from, to string) error {
	files, err := filesUnder(from)
	if err != nil {
		return err
	}
	for _, file := range files {
		link := filepath.Join(to, file)
		if err := os.MkdirAll(filepath.Dir(link), 0o700); err != nil {
			return err
		}
		if err := os.Link(filepath.Join(from, file), link); err != nil {
			return err
		}
	}
	return nil
}

// baseRecord returns a MicroVM's record without its Progress.
func baseRecord(vm *engine.MicroVM) engine.Record {
	return engine.Record{
		ID: vm.ID, Endpoint: vm.Endpoint, ImageARN: vm.Version.ARN, ImageVersion: vm.Version.Version,
		StartedAt: vm.StartedAt, Launch: vm.CurrentLaunch(), Status: vm.Status(), Deadline: vm.Deadline(),
	}
}

// export returns within the timeout, whatever the MicroVM does.
func (s Server) export(ctx context.Context, vm *engine.MicroVM, dir string, options Options) export {
	if options.SkipRunning && vm.Status().State == engine.Running {
		return skipRunning(baseRecord(vm))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, options.Timeout, fmt.Errorf("that took over %s, which --timeout can raise", options.Timeout))
	defer cancel()
	done := make(chan export)
	go func() {
		e := s.exportNow(ctx, vm, dir, options)
		if e.Dir == "" {
			os.RemoveAll(filepath.Join(s.Dir, dir))
		}
		select {
		case done <- e:
		case <-ctx.Done():
			os.RemoveAll(filepath.Join(s.Dir, dir))
		}
	}()
	select {
	case e := <-done:
		return e
	case <-ctx.Done():
		return cannotCopy(baseRecord(vm), context.Cause(ctx))
	}
}

func (s Server) exportNow(ctx context.Context, vm *engine.MicroVM, dir string, options Options) export {
	record, paused, err := vm.Export(ctx, filepath.Join(s.Dir, dir), !options.SkipRunning)
	switch {
	case err == nil:
		return export{Record: record, Dir: dir, Temporary: paused}
	case errors.Is(err, engine.ErrWouldPause):
		return skipRunning(baseRecord(vm))
	case !errors.Is(err, engine.ErrTerminated):
		return cannotCopy(baseRecord(vm), err)
	}
	select {
	case <-vm.Done():
		record = baseRecord(vm)
		return export{Record: record, LeftOut: &LeftOut{Name: vm.ID, Reason: "it ended before it was copied: " + record.Status.Reason}}
	case <-time.After(min(time.Second, options.Timeout/2)): // its terminate hook may be slow
		return leaveOut(baseRecord(vm), "it was being terminated", false)
	}
}
