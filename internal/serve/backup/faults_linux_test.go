package backup

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/node/preflight"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestARunningServerIsNoticedWithoutItsLockFile(t *testing.T) {
	archive, _ := backUp(t, usedHome(t), defaults)
	home := state.Home(testkit.WriteTree(t, t.TempDir(), map[string]string{gvisorDir + tokensKey: "in use"}))
	unlock := testkit.Must(state.LockServer(home.Server("gvisor")))(t)
	defer func() { testkit.Check(t, unlock()) }()
	testkit.Check(t, os.Remove(in(home, gvisorDir+lockFile)))
	_, err := restoreTo(t, home, archive)
	refused(t, err, "is running")
}

func TestBackupsShareALockThatIsAFIFO(t *testing.T) {
	home := usedHome(t)
	testkit.Check(t, syscall.Mkfifo(in(home, gvisorDir+lockFile), 0o600))
	defer testkit.Must(openSource(t.Context(), home.Server("gvisor")))(t).Close()
	backUp(t, home, defaults)
	if _, err := state.LockServer(home.Server("gvisor")); !errors.Is(err, state.ErrLocked) {
		t.Errorf("a server got %v", err)
	}
}

func TestAKeyThatAStartWouldRefuseIsNamed(t *testing.T) {
	another := filepath.Join(t.TempDir(), "another")
	testkit.Must(egress.MakeAuthorityKey(another))(t)
	for name, wrong := range map[string]string{
		gvisorDir + tokensKey: strings.Repeat("w", 32), gvisorDir + secretsKey: strings.Repeat("w", 32),
		authorityKey: string(testkit.Must(os.ReadFile(another))(t)),
	} {
		home, image := usedHome(t), builtImage("a")
		testkit.Check(t, os.Remove(in(home, authorityKey)))
		authority := preflight.NewAuthorityKey(home)
		image.Versions[0].Result.Image.App.Root = testkit.Must(testkit.Must(authority.Get())(t).Authority(nil))(t).RootPEM()
		testkit.Check(t, records{Images: []catalog.Image{image}}.store(t.Context(), home.Server("gvisor")))
		testkit.Must(preflight.Run(t.Context(), preflight.Options{Home: home, Dir: home.Server("gvisor"), Authority: authority}))(t)
		_, summary := backUp(t, home, defaults)
		same(t, true, summary.Complete())
		for _, content := range []string{wrong, wrong[:16], ""} {
			testkit.WriteTree(t, string(home), map[string]string{name: content})
			if _, summary := backUp(t, home, defaults); summary.Complete() || len(summary.LeftOut) != 1 || summary.LeftOut[0].Name != name {
				t.Errorf("with %d wrong bytes in %s, it left out %v", len(content), name, summary.LeftOut)
			}
		}
	}
}

func TestATerminationOnAFullDiskIsNotUndone(t *testing.T) {
	home := usedHome(t)
	testkit.Check(t, state.Touch(in(home, gvisorDir+"suspended/asleep.terminate")))
	archive, _ := backUp(t, home, defaults)
	same(t, map[string]string{"asleep": "TERMINATED Success."}, outcomes(t, restored(t, archive)))
}

func TestAReadOnlyFileSystemCanBeBackedUp(t *testing.T) {
	for _, killed := range []bool{false, true} {
		used, disk := usedHome(t), t.TempDir()
		if err := unix.Mount("tmpfs", disk, "tmpfs", 0, ""); err != nil { // SQLite cannot follow the path of a SmallDisk
			testkit.Skip(t, "mounting needs root: "+err.Error())
		}
		t.Cleanup(func() { testkit.Check(t, unix.Unmount(disk, unix.MNT_DETACH)) })
		home := state.Home(filepath.Join(disk, "home"))
		db := testkit.Must(store.OpenExclusive(t.Context(), in(used, gvisorDir+recordsFile)))(t)
		testkit.Check(t, store.TableOf[any](db, engine.RecordKind).Delete("asleep"))
		if !killed {
			testkit.Check(t, db.Close())
		}
		testkit.Check(t, errors.Join(os.CopyFS(string(home), os.DirFS(string(used))), db.Close()))
		testkit.Check(t, unix.MountSetattr(unix.AT_FDCWD, disk, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
		if _, summary := backUp(t, home, defaults); !summary.Complete() || summary.Versions != 1 || summary.MicroVMs != 0 {
			t.Errorf("got %+v", summary)
		}
		_, err := preflight.Run(t.Context(), preflight.Options{Home: home, Dir: home.Server("gvisor"), Authority: preflight.NewAuthorityKey(home)})
		refused(t, err, "records.db cannot be used", "read-only")
	}
}

func TestARestoreThatWasKilledAtItsEndCanBeRepeated(t *testing.T) {
	archive, _ := backUp(t, usedHome(t), defaults)
	home := restored(t, archive)
	testkit.Check(t, errors.Join(os.Mkdir(in(home, unpackDir), 0o700), os.Rename(in(home, serversDir), in(home, unpackDir+"/"+serversDir))))
	testkit.Check(t, os.RemoveAll(testkit.Must(restoreTo(t, home, archive))(t).SetAside))
	same(t, copied, contents(t, string(home)))
}

func TestRestoreFollowsNoLinkOutOfTheHome(t *testing.T) {
	archive, _ := backUp(t, usedHome(t), defaults)
	home, outside := state.Home(t.TempDir()), testkit.WriteTree(t, t.TempDir(), map[string]string{"keys/other": "untouched"})
	swap := interruptible{t.Context(), func([]byte) (int, error) {
		testkit.Check(t, errors.Join(os.Rename(in(home, unpackDir), in(home, "moved")), os.Symlink(outside, in(home, unpackDir))))
		return 0, io.EOF
	}}
	_, err := Restore(t.Context(), home, io.MultiReader(swap, bytes.NewReader(archive)), RestoreOptions{})
	if left := testkit.Must(names(outside))(t); err == nil || len(left) != 1 || left[0] != "keys" {
		t.Errorf("got %v, and the other directory has %v", err, left)
	}
}
