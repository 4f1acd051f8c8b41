//go:build unix

package tree

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

// scripts have an entry on each line: its kind, its name, and its content or target.
var scripts = []string{
	"d a\nf a/b text\nl a/c b\nh a/d a/b\nf a/b new\nd a/e/f/g\nd .\nf \xff odd",
	"l up ..\nf up/outside/secret x",
	"l up ../outside\nd up/new",
	"f way/secret x",
	"f pointer x\nh copy pointer",
	"h copy way/secret\nf copy x",
	"h copy ../outside/secret",
	"h copy pointer\nf copy x",
	"f ../outside/secret x",
	"f /absolute x",
	"f a/../../outside/secret x",
	"d a\nf a x",
	"f a x\nd a/b",
	"f . x",
	"o device",
	"f " + strings.Repeat("a/", 70) + "f x\nf " + strings.Repeat("a/", 33) + "b/f y\nf " + strings.Repeat("a/", 69) + "g z",
}

func scripted(script string) Source {
	kinds := map[string]Kind{"f": File, "d": Directory, "l": Symlink, "h": HardLink, "o": Other}
	return func(sink Sink) error {
		for line := range strings.SplitSeq(script, "\n") {
			kind, rest, _ := strings.Cut(line, " ")
			name, text, _ := strings.Cut(rest, " ")
			entry := Entry{Name: name, Kind: kinds[kind], Mode: 0o750 | fs.ModeSetuid, ModTime: time.Unix(1e9, 0), Target: text}
			var content io.Reader
			if entry.Kind == File {
				entry.Size, entry.Target, content = int64(len(text)), "", strings.NewReader(text)
			}
			if err := sink(entry, content); err != nil {
				return err
			}
		}
		return nil
	}
}

// contents describes each thing below dir by its name.
func contents(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	testkit.Check(t, Walk(dir, ".")(func(entry Entry, content io.Reader) error {
		text := entry.Target
		if content != nil {
			text = string(testkit.Must(io.ReadAll(content))(t))
		}
		found[entry.Name] = string(entry.Kind) + " " + text
		return nil
	}))
	return found
}

// unpackBeside unpacks a stream into a directory that has links to another, and checks that the other is untouched.
func unpackBeside(t *testing.T, stream []byte) (before, after map[string]string, err error) {
	base := testkit.WriteTree(t, t.TempDir(), map[string]string{"outside/secret": "kept", "target/old": "old"})
	target, secret := filepath.Join(base, "target"), filepath.Join(base, "outside", "secret")
	testkit.Check(t, os.Symlink("../outside", filepath.Join(target, "way")))
	testkit.Check(t, os.Symlink(secret, filepath.Join(target, "pointer")))
	before, original := contents(t, target), testkit.Must(os.Stat(secret))(t)

	err = Unpack(target, nil, func(sink Sink) error {
		return Receive(bytes.NewReader(stream))(func(entry Entry, content io.Reader) error {
			entry.Mode |= 0o700 // so that any user can look at the result
			return sink(entry, content)
		})
	})

	outside := contents(t, base)
	maps.DeleteFunc(outside, func(name, _ string) bool { return strings.HasPrefix(name, "target/") })
	want := map[string]string{".": "directory ", "target": "directory ", "outside": "directory ", "outside/secret": "file kept"}
	now := testkit.Must(os.Stat(secret))(t)
	if !maps.Equal(outside, want) || now.Mode() != original.Mode() || !now.ModTime().Equal(original.ModTime()) {
		t.Errorf("outside the target there is now %q, with the mode %s", outside, now.Mode())
	}
	root := testkit.Must(os.OpenRoot(target))(t)
	defer root.Close()
	after = contents(t, target)
	for name := range after {
		info := testkit.Must(root.Lstat(name))(t)
		if os.SameFile(info, original) || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeSticky) != 0 {
			t.Errorf("%q is the file outside, or has the mode %s", name, info.Mode())
		}
	}
	return before, after, err
}

// FuzzUnpack sends well-formed streams, and compares what they leave with a model.
func FuzzUnpack(f *testing.F) {
	for _, script := range scripts {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		var stream bytes.Buffer
		testkit.Check(t, Send(&stream, scripted(script)))
		model, got, err := unpackBeside(t, stream.Bytes())
		for name := range got {
			if strings.HasPrefix(path.Base(name), ".sandpit-") && !strings.Contains(script, ".sandpit-") {
				t.Errorf("the draft %q was left", name)
			}
		}
		if err != nil || runtime.GOOS != "linux" { // elsewhere, different names may be of one file
			return
		}
		testkit.Check(t, scripted(script)(func(entry Entry, content io.Reader) error {
			for dir := path.Dir(entry.Name); dir != "."; dir = path.Dir(dir) {
				model[dir] = "directory "
			}
			switch entry.Kind {
			case File:
				model[entry.Name] = "file " + string(testkit.Must(io.ReadAll(content))(t))
			case Symlink:
				model[entry.Name] = "symlink " + entry.Target
			case Directory:
				model[entry.Name] = "directory "
			case HardLink:
				model[entry.Name] = model[entry.Target]
			}
			return nil
		}))
		isUnmodelled := slices.Contains(slices.Collect(maps.Values(model)), "") // a hard link by way of a symbolic one
		if !isUnmodelled && !maps.Equal(got, model) {
			t.Errorf("got %q, want %q", got, model)
		}
	})
}

// FuzzReceive sends any bytes.
func FuzzReceive(f *testing.F) {
	for _, script := range scripts[:4] {
		var stream bytes.Buffer
		testkit.Check(f, Send(&stream, scripted(script)))
		f.Add(stream.Bytes())
	}
	const file = `{"header":{"name":"YQ==","kind":"file","mode":420,"size":`
	for _, stream := range []string{
		file + "-1}}\n{\"bytes\":60000000000}\nshort",
		file + "1}}\n{\"bytes\":2}\nxx{}\n{\"end\":true}\n",
		file + "9223372036854775807}}\n{\"bytes\":-1}\n",
		file + "2}}\n{\"bytes\":1}\nx{}\n{\"end\":true}\n",
		file + "0,\"modTime\":-9223372036854775808}}\n{}\n{\"end\":true}\n",
		`{"end":true,"failure":{"message":"no"}}` + "\n",
	} {
		f.Add([]byte(stream))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		var before, after runtime.MemStats
		var received int64
		runtime.ReadMemStats(&before)
		err := Receive(bytes.NewReader(stream))(func(entry Entry, content io.Reader) error {
			n, err := io.Copy(io.Discard, content)
			if entry.Size >= 0 && n > entry.Size {
				t.Errorf("a file of %d bytes had %d", entry.Size, n)
			}
			received += n
			return err
		})
		runtime.ReadMemStats(&after)
		if took := after.TotalAlloc - before.TotalAlloc; took > uint64(4<<20+200*len(stream)) || received > int64(len(stream)) {
			t.Errorf("%d bytes took %d of memory, and gave %d", len(stream), took, received)
		}
		if err == nil && !bytes.Contains(stream, []byte("true")) {
			t.Error("a stream with no end passed for whole")
		}
		_, _, unpackErr := unpackBeside(t, stream)
		if err != nil && unpackErr == nil {
			t.Errorf("Unpack hid the error %v", err)
		}
	})
}
