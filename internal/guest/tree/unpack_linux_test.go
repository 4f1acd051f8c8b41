package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestSafeModes(t *testing.T) {
	target := built(t, asUser(t)+"/target", "f private old")
	testkit.Check(t, os.Chmod(target+"/private", 0o600))
	for _, c := range []struct {
		name       string
		kind       Kind
		sent, want fs.FileMode
	}{
		{"open", File, 0o666, 0o644}, {"closed", File, 0, 0o600}, {"private", File, 0o777, 0o700},
		{"open.d", Directory, 0o777, 0o755}, {"closed.d", Directory, 0, 0o700},
	} {
		testkit.Check(t, Options{SafeModes: true}.Unpack(target, func(sink Sink) error {
			return sink(Entry{Name: c.name, Kind: c.kind, Mode: c.sent}, strings.NewReader(""))
		}))
		if got := testkit.Must(os.Stat(target + "/" + c.name))(t).Mode().Perm(); got != c.want {
			t.Errorf("%s is %s, want %s", c.name, got, c.want)
		}
	}
}

func TestZerosBecomeHoles(t *testing.T) {
	zeros := strings.Repeat("\x00", 4<<20)
	for _, content := range []string{zeros, zeros + "end", "start" + zeros + "middle" + zeros} {
		file := built(t, t.TempDir(), "f sparse "+content) + "/sparse"
		used := testkit.Must(os.Stat(file))(t).Sys().(*syscall.Stat_t).Blocks * 512
		if got := testkit.Must(os.ReadFile(file))(t); string(got) != content || used > 1<<20 {
			t.Errorf("%d bytes came out as %d, which take %d", len(content), len(got), used)
		}
	}
}

func TestADirectoryWithAMountIsNotReplaced(t *testing.T) {
	target := built(t, t.TempDir(), "f hosts x")
	testkit.Check(t, errors.Join(os.Mkdir(target+"/e tc", 0o755), os.Mkdir(target+"/e", 0o755)))
	built(t, target+"/e tc", "f first x\nf hosts x")
	if err := syscall.Mount(target+"/hosts", target+"/e tc/hosts", "", syscall.MS_BIND, ""); err != nil {
		testkit.Skip(t, "it needs to mount: "+err.Error())
	}
	defer func() { testkit.Check(t, syscall.Unmount(target+"/e tc/hosts", 0)) }()
	replace := func(name string) error {
		return Options{Retype: true}.Unpack(target, func(sink Sink) error { return sink(Entry{Name: name, Kind: File}, strings.NewReader("")) })
	}
	testkit.Contains(t, fmt.Sprint(replace("e tc")), "with a mount")
	checkNames(t, target+"/e tc", "first hosts")
	testkit.Check(t, replace("e"))
}
