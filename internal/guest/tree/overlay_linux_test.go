package tree

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAFileReplacesADirectoryThatCannotBeRenamed(t *testing.T) {
	base := t.TempDir()
	if err := syscall.Mount("tmpfs", base, "tmpfs", 0, ""); err != nil {
		testkit.Skip(t, "it needs to mount: "+err.Error())
	}
	defer func() { testkit.Check(t, syscall.Unmount(base, 0)) }()
	target := built(t, base, "f lower/x/old x\nd upper\nd work\nd merged") + "/merged"
	if err := syscall.Mount("overlay", target, "overlay", 0, fmt.Sprintf("lowerdir=%s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work,redirect_dir=off", base)); err != nil {
		testkit.Skip(t, "it needs an overlay: "+err.Error())
	}
	defer func() { testkit.Check(t, syscall.Unmount(target, 0)) }()

	options := Options{Retype: true, Delete: true}
	if err := options.Unpack(target, thenCut(scripted("f x new"))); !errors.Is(err, errCut) {
		t.Fatal(err)
	}
	checkNames(t, target, "x x/old")
	testkit.Check(t, options.Unpack(target, scripted("f x new")))
	checkNames(t, target, "x")
}
