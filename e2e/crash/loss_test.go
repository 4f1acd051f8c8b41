//go:build linux

package crash

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAcceptedLosses(t *testing.T) {
	f := newFleet(t)
	lose := func(names ...string) {
		f.stop()
		var flags []string
		for _, name := range names {
			testkit.Check(t, os.Remove(filepath.Join(f.Home, name)))
			flags = append(flags, "--accept-loss", filepath.Base(name))
		}
		f.start(flags...)
		f.stop()
		f.start() // once is enough
	}

	lose("serve/gvisor/secrets.key", "egress-ca.key")
	f.checkMemories()
	if _, err := f.api.RunMicrovm(f.ctx, &sdk.RunMicrovmInput{ImageIdentifier: new(serviceImage)}); err == nil {
		t.Error("a version was launched without its egress rules")
	}
	f.deploy()
	vm := f.launch(serviceImage)
	vm.check()
	vm.ask(suspended)
	vm.check()

	lose("serve/gvisor/records.db")
	f.wantLeft(0, 0)
	if kept := f.glob("damaged/*/" + *vm.id + "/layer-2"); len(kept) != 1 {
		t.Errorf("the snapshot was not set aside: %v", f.glob("damaged/*/*"))
	}
	f.deploy()
	f.launch(serviceImage).check()

	testkit.Contains(t, f.run("disk"), "damaged")
	f.run("disk", "free")
	before := f.glob("damaged/*")
	f.run("disk", "free", "--damaged")
	if after := f.glob("damaged/*"); len(before) == 0 || len(after) > 0 {
		t.Errorf("`disk free` left %v, and with --damaged %v", before, after)
	}
}

func TestAStartOnAFullDisk(t *testing.T) {
	keepMountsPrivate(t)
	root := t.TempDir()
	testkit.Check(t, unix.Mount("small", root, "tmpfs", 0, "size=256m"))
	t.Cleanup(func() { testkit.Check(t, unix.Unmount(root, unix.MNT_DETACH)) })
	t.Setenv("TMPDIR", root)
	f := newFleet(t)

	filler := filepath.Join(root, "filler")
	defer os.Remove(filler) // or no server could end the guests
	for _, stop := range []func(){f.crash, f.stop} {
		stop()
		fill(t, filler)
		f.start()
		f.checkRecords()
		testkit.Check(t, os.RemoveAll(filler))
		f.store()
	}
	testkit.Check(t, f.server.Await(f.ctx, "logs.db is in use again", 1))
	f.checkMemories()
}

// fill takes every free byte, for a new file.
func fill(t *testing.T, path string) {
	file := testkit.Must(os.Create(path))(t)
	defer file.Close()
	var err error
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(zeros)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
}
