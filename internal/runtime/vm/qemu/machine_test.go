//go:build linux

package qemu

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolate(m)) }

// strictQEMU holds us to the rules of newer versions than most machines have, and prints a hash of the incoming state.
// See docs/about/removed-features.rst and deprecated.rst in QEMU's source.
const strictQEMU = `#!/usr/bin/bash
for argument; do
	case $argument in
	-mon) echo "-mon is deprecated since 11.1"; exit ;;
	fd:*) fd=${argument#fd:} ;;
	esac
done
test -p /proc/self/fd/$fd || test -S /proc/self/fd/$fd || { echo "fd: takes only a pipe or a socket since 11.0"; exit; }
/usr/bin/sha256sum <&$fd
`

func TestARestoreKeepsTheRulesOfQEMU11(t *testing.T) {
	testkit.NeedGuests(t)
	state := make([]byte, 1<<20) // more than a pipe holds
	rand.Read(state)
	dir := testkit.Must(os.MkdirTemp("", "qemu"))(t) // root's QEMU runs as nobody, who may not enter t.TempDir
	t.Cleanup(func() { os.RemoveAll(dir) })
	testkit.Check(t, os.Chmod(dir, 0o755))
	file := func(name string, content []byte) *os.File {
		path := filepath.Join(dir, name)
		testkit.Check(t, os.WriteFile(path, content, 0o755))
		opened := testkit.Must(os.Open(path))(t)
		t.Cleanup(func() { opened.Close() })
		return opened
	}
	jailer := testkit.Must(os.Open(filepath.Join(testkit.Programs(t), "sandpit-guest")))(t)
	defer jailer.Close()
	unused, devices := file("unused", nil), file("devices", state)

	machine, err := Program{Path: file("qemu", []byte(strictQEMU)).Name()}.Start(Options{
		Dir: dir, Jailer: jailer, Group: new(cgroup.Group),
		Restore: true, Memory: unused, Image: unused, Layer: unused, Link: unused, GatewayEnd: unused,
	})
	testkit.Check(t, err)
	defer machine.Close()
	testkit.Check(t, machine.Load(devices))
	devices.Close() // as its owner may
	<-machine.Done()
	testkit.Contains(t, machine.ErrorLog(), fmt.Sprintf("%x", sha256.Sum256(state)))
}
