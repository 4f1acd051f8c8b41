package backup

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node"
	"github.com/sandpit/sandpit/internal/runtime/manifest"
	"github.com/sandpit/sandpit/internal/snapshot"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const gvisorDir = "serve/gvisor/"

var defaults = Options{Timeout: time.Minute}

// emptyManifest describes a snapshot that needs no file.
var emptyManifest = fmt.Sprintf(`{"sha256":"%x","manifest":{}}`, sha256.Sum256([]byte("{}")))

// copied are the files of a used state directory that a backup must hold.
var copied = map[string]string{
	"format": "1\n", "egress-ca.key": "authority", "keys/SANDPITA.json": "access",
	gvisorDir + "tokens.key": strings.Repeat("t", 32), gvisorDir + "secrets.key": strings.Repeat("s", 32),
	gvisorDir + "versions/a-1.0/disk": "disk", gvisorDir + "versions/a-1.0/snapshot/memory": "ready",
	gvisorDir + "suspended/asleep/memory": "dreams", gvisorDir + "gvisor/programs/1f/sandpit-runsc": "program",
	gvisorDir + "versions/a-1.0/snapshot/snapshot.json": emptyManifest, gvisorDir + "suspended/asleep/snapshot.json": emptyManifest,
}

func builtImage(id string) catalog.Image {
	version := catalog.Version{Name: "1.0", State: catalog.Successful, Result: &catalog.BuildResult{}}
	version.Sealed = seal.Key([]byte(copied[gvisorDir+secretsKey])).Seal([]byte("rules"), id)
	return catalog.Image{ARN: "arn:" + id, Name: id, ID: id, State: catalog.Created, Versions: []catalog.Version{version}}
}

func microVM(id string, s engine.State, progress engine.StoredProgress) engine.Record {
	return engine.Record{ID: id, StartedAt: time.Now().Add(-time.Hour), Status: engine.Status{State: s}, Progress: progress}
}

func suspended(id string) engine.Record {
	return microVM(id, engine.Suspended, engine.StoredProgress{Started: true})
}

// usedHome is that of a stopped server, with an image and a suspended MicroVM beside the others.
func usedHome(t *testing.T, others ...engine.Record) state.Home {
	home := state.Home(testkit.WriteTree(t, t.TempDir(), copied))
	testkit.WriteTree(t, string(home), map[string]string{
		"logs.db": "", "builder/layer": "", gvisorDir + "gvisor/guests/1/output": "", gvisorDir + "versions/orphan-1.0/disk": "",
	})
	r := records{
		Images:     []catalog.Image{builtImage("a")},
		Connectors: []catalog.Connector{{ARN: "arn:vpc", Versions: make([]catalog.ConnectorVersion, 1)}},
		MicroVMs:   append([]engine.Record{suspended("asleep")}, others...),
	}
	testkit.Check(t, r.store(t.Context(), home.Server("gvisor")))
	return home
}

func in(home state.Home, name string) string { return filepath.Join(string(home), name) }

func backUp(t *testing.T, home state.Home, options Options) ([]byte, Summary) {
	t.Helper()
	var archive bytes.Buffer
	summary := testkit.Must(Write(t.Context(), home, &archive, options))(t)
	return archive.Bytes(), summary
}

func restoreTo(t *testing.T, home state.Home, archive []byte) (Restored, error) {
	return Restore(t.Context(), home, bytes.NewReader(archive), RestoreOptions{KeepDeadlines: true})
}

func restored(t *testing.T, archive []byte) state.Home {
	t.Helper()
	home := state.Home(filepath.Join(t.TempDir(), "new", "home"))
	testkit.Must(restoreTo(t, home, archive))(t)
	return home
}

func recordsIn(t *testing.T, home state.Home) records {
	return testkit.Must(readRecords(t.Context(), home.Server("gvisor")))(t)
}

// outcomes gives each MicroVM's state and reason.
func outcomes(t *testing.T, home state.Home) map[string]string {
	found := map[string]string{}
	for _, vm := range recordsIn(t, home).MicroVMs {
		found[vm.ID] = strings.TrimSpace(string(vm.Status.State) + " " + vm.Status.Reason)
	}
	return found
}

// contents leaves out the store and the locks.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	testkit.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && entry.Name() != lockFile && !strings.Contains(entry.Name(), "records") {
			files[name] = string(testkit.Must(os.ReadFile(filepath.Join(dir, name)))(t))
		}
		return err
	}))
	return files
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(snapshot.Image{})); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func refused(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", parts)
	}
	testkit.Contains(t, err.Error(), parts...)
}

func TestAStoppedServerComesBackWhole(t *testing.T) {
	home := usedHome(t)
	const program = gvisorDir + "gvisor/programs/1f/sandpit-runsc"
	testkit.Check(t, os.Chmod(in(home, program), 0o555))
	before := contents(t, string(home))
	archive, summary := backUp(t, home, defaults)
	same(t, before, contents(t, string(home)))
	same(t, []int{1, 1, 1, 1, 0, len(archive)}, []int{summary.AccessKeys, summary.Images, summary.Versions, summary.MicroVMs, len(summary.LeftOut), int(summary.Bytes)})
	same(t, summary, testkit.Must(Check(t.Context(), bytes.NewReader(archive)))(t))

	back := restored(t, archive)
	same(t, copied, contents(t, string(back)))
	want, got := recordsIn(t, home), recordsIn(t, back)
	same(t, want.MicroVMs, got.MicroVMs)
	same(t, want.Connectors, got.Connectors)
	same(t, want.Images[0].Versions, got.Images[0].Versions)
	for name, mode := range map[string]fs.FileMode{".": 0o700, "keys": 0o700, "keys/SANDPITA.json": 0o600, program: 0o555} {
		same(t, mode, testkit.Must(os.Stat(in(back, name)))(t).Mode().Perm())
	}
}

func TestWhatAStoppedServerCannotGiveIsNamed(t *testing.T) {
	home := usedHome(t,
		microVM("running", engine.Running, engine.StoredProgress{Started: true, Guest: "1"}),
		microVM("launching", engine.Pending, engine.StoredProgress{Payload: "p"}),
		microVM("ending", engine.Terminating, engine.StoredProgress{Started: true, Guest: "2", EndReason: "Success."}),
		suspended("fileless"), suspended("short"))
	short := testkit.WriteTree(t, in(home, gvisorDir+"suspended/short"), map[string]string{"memory": "whole"})
	testkit.Check(t, errors.Join(manifest.Write(&fsutil.Checksums{}, short, []string{"memory"}, struct{}{}), os.Truncate(filepath.Join(short, "memory"), 1)))
	testkit.Check(t, errors.Join(os.Remove(in(home, gvisorDir+"secrets.key")), os.Remove(in(home, gvisorDir+"versions/a-1.0/disk"))))
	for _, skip := range []bool{false, true} {
		archive, summary := backUp(t, home, Options{SkipRunning: skip})
		failed := map[string]bool{}
		for _, left := range summary.LeftOut {
			failed[left.Name] = left.Failed
		}
		same(t, map[string]bool{"running": !skip, "fileless": true, "short": true, "version 1.0 of a": true, gvisorDir + "secrets.key": true}, failed)
		got := outcomes(t, restored(t, archive))
		same(t, []string{"SUSPENDED", "PENDING", "TERMINATED Success."}, []string{got["asleep"], got["launching"], got["ending"]})
		testkit.Contains(t, got["running"], "TERMINATED The server was restored from a backup", "running")
		testkit.Contains(t, got["fileless"], "TERMINATED", "could not be copied.")
	}

	testkit.Check(t, os.Remove(in(home, gvisorDir+recordsFile)))
	_, err := Write(t.Context(), home, io.Discard, defaults)
	refused(t, err, "records.db is missing")
}

func TestLinksGoInOnceAndHolesStayHoles(t *testing.T) {
	home := usedHome(t, suspended("fork"))
	const size, tail = 64 << 30, "the end of the data"
	sparse := testkit.Must(os.Create(in(home, gvisorDir+"suspended/asleep/layer")))(t)
	testkit.Must(sparse.Write(make([]byte, 3*bufferBytes/2)))(t)
	testkit.Must(sparse.WriteAt([]byte(tail), size/2))(t)
	testkit.Check(t, errors.Join(sparse.Truncate(size), sparse.Close()))
	testkit.WriteTree(t, string(home), map[string]string{gvisorDir + "suspended/asleep/odd.sparse": "not encoded"})
	testkit.Check(t, linkTree(in(home, gvisorDir+"suspended/asleep"), in(home, gvisorDir+"suspended/fork")))

	archive, _ := backUp(t, home, defaults)
	if len(archive) > 2*bufferBytes {
		t.Errorf("the archive has %d bytes", len(archive))
	}
	back := restored(t, archive)
	for _, name := range []string{"memory", "layer", "odd.sparse"} {
		parent := testkit.Must(os.Stat(in(back, gvisorDir+"suspended/asleep/"+name)))(t)
		if !os.SameFile(parent, testkit.Must(os.Stat(in(back, gvisorDir+"suspended/fork/"+name)))(t)) {
			t.Errorf("%s is no longer shared", name)
		}
	}
	layer := testkit.Must(os.Open(in(back, gvisorDir+"suspended/fork/layer")))(t)
	defer layer.Close()
	got := make([]byte, len(tail))
	testkit.Must(layer.ReadAt(got, size/2))(t)
	if held := testkit.Must(fsutil.Size(string(back)))(t); string(got) != tail || testkit.Must(layer.Stat())(t).Size() != size || held > 4*bufferBytes {
		t.Errorf("the file holds %q, and the directory takes %d bytes", got, held)
	}
}

func TestAFailedReadLeavesTheArchiveSound(t *testing.T) {
	var archive bytes.Buffer
	p := startArchive(&archive)
	closed := testkit.Must(os.Open("."))(t)
	closed.Close()
	p.begin(tar.Header{Name: gvisorDir + "suspended/a/memory", Size: 3 * bufferBytes})
	refused(t, p.writeExtent(closed, extent{0, 3 * bufferBytes}, nil), "closed")
	testkit.Check(t, p.finish())
	testkit.Must(Check(t.Context(), &archive))(t)
}

func TestNoChangeOrCutGoesUnnoticed(t *testing.T) {
	archive, _ := backUp(t, usedHome(t), defaults)
	const blockBytes = 512
	end := len(archive) - 3*blockBytes + checksumBytes // padding follows
	parent := t.TempDir()
	for offset := 0; offset < end; offset += 101 {
		changed := bytes.Clone(archive)
		changed[offset] ^= 1
		for _, bad := range [][]byte{changed, archive[:offset], archive[:offset/blockBytes*blockBytes]} {
			_, err := restoreTo(t, state.Home(filepath.Join(parent, "home")), bad)
			if left := testkit.Must(names(parent))(t); err == nil || len(left) > 0 {
				t.Fatalf("damage at byte %d gave %v, and left %v", offset, err, left)
			}
		}
	}
	_, err := Check(t.Context(), bytes.NewReader(archive[:len(archive)/2]))
	refused(t, err, "ends early")
	_, err = Check(t.Context(), strings.NewReader("\x1f\x8b"))
	refused(t, err, "not an archive from `sandpit backup`")
}

func startArchive(out io.Writer) *packer {
	p := newPacker(out)
	p.addJSON(headerMember, header{format})
	p.addJSON(summaryMember, Summary{})
	p.addBytes(formatFile, []byte("1"))
	return p
}

// Each of these has a good checksum.
func TestHostileArchivesAreRefused(t *testing.T) {
	parent := testkit.WriteTree(t, t.TempDir(), map[string]string{"outside": "untouched"})
	const memory = gvisorDir + "suspended/a/memory"
	file := func(name string) func(*packer) { return func(p *packer) { p.addBytes(name, []byte("x")) } }
	special := func(kind byte, target string) func(*packer) {
		return func(p *packer) { p.begin(tar.Header{Typeflag: kind, Name: memory, Linkname: target}) }
	}
	sparse := func(numbers ...int64) func(*packer) {
		return func(p *packer) {
			p.addBytes(memory+sparseSuffix, testkit.Must(binary.Append(nil, binary.BigEndian, numbers))(t))
		}
	}
	holding := func(r records) func(*packer) { return func(p *packer) { p.addJSON(gvisorDir+recordsMember, r) } }
	for name, add := range map[string]func(*packer){
		"a path upwards":          file("../../outside"),
		"a path that turns round": file(gvisorDir + "versions/a/../../../../../../outside"),
		"an absolute path":        file(filepath.Join(parent, "outside")),
		"a file of another kind":  file("sessions/1/alive"),
		"a guest":                 file(gvisorDir + "gvisor/guests/1/pid"),
		"a second member":         file(formatFile),
		"a symbolic link":         special(tar.TypeSymlink, parent),
		"a link outwards":         special(tar.TypeLink, "../../outside"),
		"a link to a key":         special(tar.TypeLink, formatFile),
		"a link to nothing":       special(tar.TypeLink, gvisorDir+"suspended/b/memory"),
		"a pipe":                  special(tar.TypeFifo, ""),
		"a negative size":         sparse(-1),
		"data beyond the end":     sparse(8, 8, 8, 0),
		"data that overflows":     sparse(8, math.MaxInt64, 8, 0),
		"data that goes back":     sparse(16, 8, 8, 0, 0, 8, 0),
		"a MicroVM's id":          holding(records{MicroVMs: []engine.Record{suspended("../..")}}),
		"a MicroVM's guest":       holding(records{MicroVMs: []engine.Record{microVM("a", engine.Running, engine.StoredProgress{Guest: "../.."})}}),
		"an image's id":           holding(records{Images: []catalog.Image{builtImage("../../x")}}),
	} {
		t.Run(name, func(t *testing.T) {
			var archive bytes.Buffer
			p := startArchive(&archive)
			add(p)
			testkit.Check(t, p.finish())
			if _, err := restoreTo(t, state.Home(filepath.Join(parent, "home")), archive.Bytes()); !errors.Is(err, errDamaged) {
				t.Errorf("got %v", err)
			}
			same(t, map[string]string{"outside": "untouched"}, contents(t, parent))
		})
	}
}

func TestNoFileComesBackSetuid(t *testing.T) {
	const name = gvisorDir + "gvisor/programs/1f/sandpit-runsc"
	var archive bytes.Buffer
	p := startArchive(&archive)
	p.begin(tar.Header{Name: name, Mode: 0o7777})
	testkit.Check(t, p.finish())
	same(t, 0o755, testkit.Must(os.Stat(in(restored(t, archive.Bytes()), name)))(t).Mode())
}

func TestNewerFormatsAreRefused(t *testing.T) {
	for _, newer := range []struct {
		archive int
		state   string
	}{{format + 1, "1"}, {format, "999"}} {
		var archive bytes.Buffer
		p := newPacker(&archive)
		p.addJSON(headerMember, header{newer.archive})
		p.addJSON(summaryMember, Summary{})
		p.addBytes(formatFile, []byte(newer.state))
		testkit.Check(t, p.finish())
		_, err := restoreTo(t, state.Home(t.TempDir()), archive.Bytes())
		refused(t, err, "Upgrade sandpit")
	}
}

func TestRestoreReplacesNothing(t *testing.T) {
	archive, _ := backUp(t, usedHome(t), defaults)
	for file, want := range map[string]string{
		"keys/SANDPITB.json": "access keys", "egress-ca.key": "egress-ca.key",
		"serve/vm/suspended/b/memory": "images", gvisorDir + recordsFile: "records",
	} {
		home := testkit.WriteTree(t, t.TempDir(), map[string]string{file: strings.Repeat("of value", 100)})
		before := contents(t, home)
		_, err := restoreTo(t, state.Home(home), archive)
		refused(t, err, want, "mv "+home)
		same(t, before, contents(t, home))
	}
}

func TestRestoreSetsAsideAServerThatWasOnlyStarted(t *testing.T) {
	archive, _ := backUp(t, usedHome(t), defaults)
	home := state.Home(testkit.WriteTree(t, t.TempDir(), map[string]string{
		"format": "1\n", "keys/lock": "", gvisorDir + "tokens.key": "unused", unpackDir + "/format": "of a killed restore",
	}))
	testkit.Check(t, records{}.store(t.Context(), home.Server("gvisor")))
	stop := testkit.Must(state.LockServer(home.Server("gvisor")))(t)
	_, err := restoreTo(t, home, archive)
	refused(t, err, "is running", "Stop it")

	testkit.Check(t, stop())
	aside := testkit.Must(restoreTo(t, home, archive))(t).SetAside
	same(t, map[string]string{gvisorDir + "tokens.key": "unused"}, contents(t, aside))
	testkit.Check(t, os.RemoveAll(aside))
	same(t, copied, contents(t, string(home)))
}

func TestAKeyMadeDuringARestoreIsKept(t *testing.T) {
	archive, _ := backUp(t, usedHome(t), defaults)
	home, key := t.TempDir(), map[string]string{"keys/SANDPITB.json": "new"}
	source := bytes.NewReader(archive)
	_, err := Restore(t.Context(), state.Home(home), interruptible{t.Context(), func(p []byte) (int, error) {
		testkit.WriteTree(t, home, key)
		return source.Read(p)
	}}, RestoreOptions{})
	refused(t, err, "access keys")
	same(t, key, contents(t, home))
}

func TestRootRestoresForTheOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		testkit.Skip(t, "giving files away needs root")
	}
	const owner = 4321
	archive, _ := backUp(t, usedHome(t), defaults)
	home := state.Home(t.TempDir())
	testkit.Check(t, os.Chown(string(home), owner, owner))
	testkit.Must(restoreTo(t, home, archive))(t)
	backUp(t, home, defaults) // which makes the server's lock
	testkit.Check(t, filepath.Walk(string(home), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Sys().(*syscall.Stat_t).Uid != owner {
			t.Errorf("%s is not the owner's", path)
		}
		return err
	}))
}

func TestTimeOnTheShelfDoesNotCount(t *testing.T) {
	taken := time.Now().Add(-30 * 24 * time.Hour)
	idle, ended := suspended("idle"), microVM("ended", engine.Terminated, engine.StoredProgress{})
	idle.StartedAt, idle.Progress.ExpiresAt = taken.Add(-time.Hour), taken.Add(time.Hour)
	var archive bytes.Buffer
	p := startArchive(&archive)
	p.addJSON(gvisorDir+recordsMember, records{TakenAt: taken, MicroVMs: []engine.Record{idle, ended}})
	testkit.Check(t, p.finish())
	same(t, []engine.Record{idle, ended}, recordsIn(t, restored(t, archive.Bytes())).MicroVMs)

	home := state.Home(t.TempDir())
	testkit.Must(Restore(t.Context(), home, &archive, RestoreOptions{}))(t)
	got := recordsIn(t, home).MicroVMs
	same(t, []time.Duration{time.Hour, time.Hour}, []time.Duration{time.Since(got[0].StartedAt).Round(time.Hour), time.Until(got[0].Progress.ExpiresAt).Round(time.Hour)})
	same(t, ended, got[1])
}

func TestTheFileIsPrivateAndReplacedOnlyIfAsked(t *testing.T) {
	home := usedHome(t)
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"b.tar": "earlier", ".sandpit-backup-1.partial": "killed", ".sandpit-backup-2.partial": "under way"})
	other := testkit.Must(os.Open(filepath.Join(dir, ".sandpit-backup-2.partial")))(t)
	defer other.Close()
	testkit.Check(t, tryLock(other))
	path := filepath.Join(dir, "b.tar")
	_, err := WriteFile(t.Context(), home, path, false, defaults)
	refused(t, err, "--force")
	_, err = WriteFile(t.Context(), state.Home(t.TempDir()), path, true, defaults)
	refused(t, err, "no server has run")
	same(t, map[string]string{"b.tar": "earlier", ".sandpit-backup-2.partial": "under way"}, contents(t, dir))

	summary := testkit.Must(WriteFile(t.Context(), home, path, true, defaults))(t)
	if info := testkit.Must(os.Stat(path))(t); info.Mode() != 0o600 || info.Size() != summary.Bytes {
		t.Errorf("the file has the mode %s and %d bytes, of %d", info.Mode(), info.Size(), summary.Bytes)
	}
}

func TestAFullDiskLeavesNothing(t *testing.T) {
	home, small := usedHome(t), testkit.SmallDisk(t, 1)
	testkit.WriteTree(t, string(home), map[string]string{gvisorDir + "suspended/asleep/memory": strings.Repeat("m", 2<<20)})
	_, backupErr := WriteFile(t.Context(), home, filepath.Join(small, "b.tar"), false, defaults)
	archive, _ := backUp(t, home, defaults)
	_, restoreErr := restoreTo(t, state.Home(filepath.Join(small, "home")), archive)
	if left := testkit.Must(names(small))(t); !errors.Is(backupErr, syscall.ENOSPC) || !errors.Is(restoreErr, syscall.ENOSPC) || len(left) > 0 {
		t.Errorf("got %v and %v, and %v is left", backupErr, restoreErr, left)
	}
}

func TestAStalledPipeCanBeInterrupted(t *testing.T) {
	stalled := func() (context.Context, interruptible) {
		ctx, cancel := context.WithCancel(t.Context())
		return ctx, interruptible{t.Context(), func([]byte) (int, error) {
			cancel()
			<-t.Context().Done()
			return 0, io.ErrClosedPipe
		}}
	}
	ctx, out := stalled()
	_, backupErr := Write(ctx, usedHome(t), out, defaults)
	ctx, source := stalled()
	home := t.TempDir()
	_, restoreErr := Restore(ctx, state.Home(home), source, RestoreOptions{})
	if left := testkit.Must(names(home))(t); !errors.Is(backupErr, context.Canceled) || !errors.Is(restoreErr, context.Canceled) || len(left) > 0 {
		t.Errorf("got %v and %v, and %v is left", backupErr, restoreErr, left)
	}
}

func TestAnArchiveMayHoldEveryRuntime(t *testing.T) {
	for _, name := range node.Runtimes {
		dir := "serve/" + string(name) + "/"
		if !privateMembers.MatchString(dir+tokensKey) || !guestMembers.MatchString(dir+"versions/a-1.0/disk") || !recordsMembers.MatchString(dir+recordsMember) {
			t.Errorf("a restore would refuse the files of %s", name)
		}
	}
}
