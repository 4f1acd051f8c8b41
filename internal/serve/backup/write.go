package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/node/preflight"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
)

// Options say how a backup treats MicroVMs.
type Options struct {
	// SkipRunning leaves running MicroVMs out of the backup, so that none is paused.
	SkipRunning bool `json:"skipRunning"`
	// Timeout bounds the copy of each MicroVM.
	Timeout time.Duration `json:"timeout"`
}

type writer struct {
	*packer
	home    state.Home
	options Options
	summary Summary
	// authorityProblem is why some server would refuse the egress CA's key.
	authorityProblem error
}

// Write writes a backup of every server in home, running or not. What it cannot copy
// is in the summary, and is no error. It returns when ctx ends, even if out is stalled.
func Write(ctx context.Context, home state.Home, out io.Writer, options Options) (Summary, error) {
	if errUnsupported != nil {
		return Summary{}, errUnsupported
	}
	if err := checkFormat(string(home)); err != nil {
		return Summary{}, err
	}
	w := &writer{packer: newPacker(interruptible{ctx, out.Write}), home: home, options: options}
	w.summary = Summary{CreatedAt: time.Now().UTC().Truncate(time.Second), Architecture: runtime.GOARCH, LeftOut: []LeftOut{}}
	for _, name := range node.Runtimes {
		if !missing(home.Server(string(name))) {
			w.summary.Runtimes = append(w.summary.Runtimes, name)
		}
	}
	if len(w.summary.Runtimes) == 0 {
		return Summary{}, fmt.Errorf("no server has run in %s\nSet SANDPIT_HOME to the server's, which for the package's service is /var/lib/sandpit", home)
	}

	w.addJSON(headerMember, header{format})
	for _, name := range w.summary.Runtimes {
		if err := w.addServer(ctx, name); err != nil {
			return Summary{}, err
		}
	}
	if err := w.addHome(); err != nil {
		return Summary{}, err
	}
	w.addJSON(summaryMember, w.summary)
	err := w.finish()
	w.summary.Bytes = w.digest.bytes
	return w.summary, err
}

func (w *writer) fail(name string, err error) {
	w.summary.LeftOut = append(w.summary.LeftOut, LeftOut{Name: name, Reason: "it could not be copied: " + err.Error(), Failed: true})
}

// serverWriter adds one server.
type serverWriter struct {
	*writer
	source  source
	runtime node.RuntimeName
	// dir is the server's directory on disk, and member its directory in the archive.
	dir, member string
}

func (w *writer) addServer(ctx context.Context, name node.RuntimeName) (err error) {
	s := serverWriter{writer: w, runtime: name, dir: w.home.Server(string(name)), member: path.Join(serversDir, string(name))}
	if s.source, err = openSource(ctx, s.dir); err != nil {
		return err
	}
	defer s.source.Close()
	defer w.forgetFiles() // the source's files may go now
	l, err := s.source.list(ctx)
	if err != nil {
		return err
	}
	l.Records.TakenAt = time.Now()
	for i, listed := range l.Records.MicroVMs {
		if l.Records.MicroVMs[i], err = s.addMicroVM(listed); err != nil {
			return err
		}
		record := &l.Records.MicroVMs[i]
		record.Previews = nil // a restore must not bring back a link that was revoked since
		if record.Status.State == engine.Terminated {
			record.Launch.Sealed = engine.Sealed{}
		}
	}
	s.addVersions(l)
	s.addPrograms()
	if err := l.Records.check(); err != nil { // or no restore would take the archive
		return fmt.Errorf("the records in %s are damaged: %w", s.dir, err)
	}
	w.addJSON(path.Join(s.member, recordsMember), l.Records)

	// Keys are made when first needed, so they are read after the records that need them.
	problems := preflight.CheckKeys(w.home, s.dir, l.Records.Images, l.Records.MicroVMs, l.Records.stored)
	w.addKey(path.Join(s.member, tokensKey), problems[tokensKey])
	w.addKey(path.Join(s.member, secretsKey), problems[secretsKey])
	w.authorityProblem = cmp.Or(w.authorityProblem, problems[authorityKey])
	if w.err != nil {
		return w.err
	}
	return s.source.confirm()
}

// addMicroVM adds a MicroVM's snapshot, and returns the record to store with it.
func (s serverWriter) addMicroVM(listed engine.Record) (_ engine.Record, err error) {
	var e export
	switch {
	case s.err != nil: // the archive has failed, so pause no more guests
		return listed, s.err
	case listed.Status.State == engine.Terminated:
		return listed, nil
	case s.runtime == node.Docker:
		e = leaveOut(listed, "the docker runtime has no snapshots", false)
	default:
		if e, err = s.source.export(listed, s.options); err != nil {
			return listed, err
		}
	}
	if e.Dir != "" {
		if err := s.addSnapshot(listed.ID, e); err != nil {
			e = cannotCopy(listed, err)
		}
	}
	if e.LeftOut != nil {
		s.summary.LeftOut = append(s.summary.LeftOut, *e.LeftOut)
	}
	if e.Record.Status.State != engine.Terminated {
		s.summary.MicroVMs++
	}
	return e.Record, nil
}

func (s serverWriter) addSnapshot(id string, e export) error {
	dir := filepath.Join(s.dir, e.Dir)
	if err := checkSnapshot(dir); err != nil {
		return err
	}
	return s.addTree(path.Join(s.member, snapshot.SuspendedDir, id), dir, e.Temporary)
}

// addVersions keeps the record of a version that it cannot copy, since an earlier backup may have the files.
func (s serverWriter) addVersions(l listing) {
	for _, image := range l.Records.Images {
		if image.State != catalog.Deleting {
			s.summary.Images++
		}
	}
	for image, version := range l.Records.versions() {
		name := fmt.Sprintf("version %s of %s", version.Name, image.Name)
		if version.Result == nil {
			if version.Failure == nil {
				s.summary.LeftOut = append(s.summary.LeftOut, LeftOut{Name: name, Reason: "it had not been built yet"})
			}
		} else if err := s.addVersion(l, image.DirName(version.Name)); err != nil {
			s.fail(name, err)
		} else {
			s.summary.Versions++
		}
	}
}

func (s serverWriter) addVersion(l listing, name string) error {
	if reason, found := l.Unlinked[name]; found {
		return errors.New(reason)
	}
	dir := filepath.Join(s.dir, l.VersionsDir, name)
	if err := s.addTree(path.Join(s.member, snapshot.VersionsDir, name), dir, false); err != nil {
		return err
	}
	files := (&snapshot.Store{Dir: s.dir}).ImageAt(dir)
	if missing(files.Disk()) {
		return fmt.Errorf("%s is missing", filepath.Join(s.dir, snapshot.VersionsDir, name, filepath.Base(files.Disk())))
	}
	if s.runtime == node.Docker {
		return nil
	}
	return checkSnapshot(files.Snapshot().Dir)
}

// addPrograms needs no links, since a server removes programs only as it starts, and adds them whole.
func (s serverWriter) addPrograms() {
	member, dir := path.Join(s.member, programsDir), filepath.Join(s.dir, programsDir)
	ids, err := names(dir)
	if err != nil {
		s.fail(member, err)
	}
	for _, id := range ids {
		if strings.Contains(id, ".") || !plainName.MatchString(id) { // half made, or set aside
			continue
		}
		if err := s.addTree(path.Join(member, id), filepath.Join(dir, id), false); err != nil {
			s.fail(path.Join(member, id), err)
		}
	}
}

// addHome adds what the servers share.
func (w *writer) addHome() error {
	keys, err := accessKeys(w.home)
	if err != nil {
		return err
	}
	for _, file := range keys {
		if added := w.addKey(path.Join(keysDir, file), nil); added { // it may have been revoked since
			w.summary.AccessKeys++
		}
	}
	w.addKey(authorityKey, w.authorityProblem)
	w.addBytes(formatFile, fmt.Appendln(nil, state.Format))
	return nil
}

// addKey copies a key file, if there is one. A non-nil problem says why a server would refuse the key, and goes in the
// summary.
func (w *writer) addKey(member string, problem error) (added bool) {
	data, err := state.ReadFile(filepath.Join(string(w.home), member))
	if err == nil && len(data) == 0 {
		err = errors.New("the file is empty")
	}
	if err == nil {
		w.addBytes(member, data)
	} else if !errors.Is(err, os.ErrNotExist) {
		problem = cmp.Or(problem, err)
	}
	if problem != nil {
		w.fail(member, problem)
	}
	return err == nil
}
