package state_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestFilesOfAnotherFileSystemAreSetAside(t *testing.T) {
	home, other := state.Home(testkit.SmallDisk(t, 1)+"/home"), testkit.WriteTree(t, t.TempDir(), map[string]string{
		"tokens.key": "", "vm/snapshot/memory": "dreams", "vm/layer": "", "large/memory": strings.Repeat("m", 2<<20),
	})
	t.Chdir(other)
	testkit.Check(t, errors.Join(os.Truncate("vm/layer", 1<<30), os.Symlink("nothing", "link"), syscall.Mkfifo("fifo", 0o600)))
	dir := testkit.Must(home.SetAside("absent", "tokens.key", "vm", "link", "fifo"))(t)
	memory, layer := testkit.Must(os.ReadFile(filepath.Join(dir, "vm/snapshot/memory")))(t), testkit.Must(os.Stat(filepath.Join(dir, "vm/layer")))(t)
	if target := testkit.Must(os.Readlink(filepath.Join(dir, "link")))(t); string(memory) != "dreams" || layer.Size() != 1<<30 || target != "nothing" {
		t.Errorf("got %q, %d bytes and a link to %q", memory, layer.Size(), target)
	}

	_, err := home.SetAside("large")
	left, aside := testkit.Must(filepath.Glob("*"))(t), testkit.Must(os.ReadDir(home.Damaged()))(t)
	if !errors.Is(err, syscall.ENOSPC) || len(left) != 1 || len(aside) != 1 {
		t.Errorf("with no room it gave %v, left %v and set aside %v", err, left, aside)
	}
	testkit.Must(os.Stat("large/memory"))(t)
}
