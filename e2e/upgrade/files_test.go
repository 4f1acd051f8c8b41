//go:build linux

package upgrade

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

// checkOldFileCalls checks that the last release's init ignores no option: each works, or is refused by name.
func (s *site) checkOldFileCalls(id string) {
	t, ctx := s.t, s.t.Context()
	vm := testkit.Must(s.client.Find(ctx, id))(t)
	source, back := testkit.WriteTree(t, t.TempDir(), map[string]string{"a": "", "b": "", "c": ""}), t.TempDir()
	testkit.Check(t, vm.UploadWith(ctx, source, "/copy", client.CopyOptions{Exclude: []string{"a"}}))
	testkit.Check(t, vm.DownloadWith(ctx, "/copy/.", back, client.CopyOptions{Exclude: []string{"b"}, Delete: true}))
	if got := testkit.Must(os.ReadDir(back))(t); len(got) != 1 || got[0].Name() != "c" {
		t.Errorf("the copy has %v", got)
	}

	if vm.MakeDir(ctx, "/copy", client.FileOptions{}) == nil {
		t.Log("the last release's init has all the file calls")
		return
	}
	_, _, rangeErr := vm.OpenFileRange(ctx, "/mark", 1, 1)
	_, watchErr := vm.Watch(ctx, "/copy", client.WatchOptions{})
	for lacks, err := range map[string]error{
		"read part of a file": rangeErr,
		"watch files":         watchErr,
		"make a directory":    vm.MakeDir(ctx, "/made", client.FileOptions{}),
		"move a file":         vm.Move(ctx, "/mark", "/made"),
		"remove a file":       vm.RemoveAll(ctx, "/mark"),
		"give files to":       vm.WriteFileWith(ctx, "/made", strings.NewReader(""), client.FileOptions{User: "7"}),
		"delete what":         vm.UploadWith(ctx, source, "/made", client.CopyOptions{Delete: true}),
		"replace a path":      vm.Upload(ctx, source, "/copy/c"),
	} {
		if !errors.Is(err, client.ErrOldInit) {
			t.Errorf("%s: got %v", lacks, err)
		}
		testkit.Contains(t, fmt.Sprint(err), "cannot "+lacks, "deploy --force")
	}
	if _, err := vm.Stat(ctx, "/made"); !errors.Is(err, client.ErrNoPath) {
		t.Errorf("a refused call made a file: %v", err)
	}
}
