package tarball

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/testkit"
)

// describe reads an archive, and checks that no entry could lead outside or gain privileges.
func describe(t *testing.T, archive []byte) (entries []string, err error) {
	err = Read(bytes.NewReader(archive))(func(entry tree.Entry, content io.Reader) error {
		names := []string{entry.Name}
		if entry.Kind == tree.HardLink {
			names = append(names, entry.Target)
		}
		for _, name := range names {
			if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") || len(name) > tree.MaxNameBytes || entry.Mode&^fs.ModePerm != 0 {
				t.Errorf("%+v was let through", entry)
			}
		}
		if entry.Size > 1<<20 {
			return errors.New("a sparse file is too large for a test")
		}
		var text strings.Builder
		if entry.Kind == tree.File {
			if err := tree.CopyContent(&text, entry, content); err != nil {
				return err
			}
		}
		entries = append(entries, fmt.Sprintf("%s %q %s %q %q", entry.Kind, entry.Name, entry.Mode, entry.Target, &text))
		return nil
	})
	return entries, err
}

func FuzzRead(f *testing.F) {
	for _, header := range []tar.Header{
		{Typeflag: tar.TypeReg, Name: "./a//b", Mode: 0o6755, Size: 4},
		{Typeflag: tar.TypeReg, Name: strings.Repeat("long/", 60) + "\xff", Size: 4},
		{Typeflag: tar.TypeReg, Name: "a/../../b", Size: 4},
		{Typeflag: tar.TypeDir, Name: "/a/"},
		{Typeflag: tar.TypeSymlink, Name: "a", Linkname: "/etc"},
		{Typeflag: tar.TypeLink, Name: "a", Linkname: "../b"},
		{Typeflag: tar.TypeFifo, Name: "pipe"},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		testkit.Check(f, errors.Join(w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "first/", Mode: 0o755}), w.WriteHeader(&header)))
		testkit.Must(io.WriteString(w, "text"[:header.Size]))(f)
		testkit.Check(f, w.Close())
		f.Add(archive.Bytes())
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		want, err := describe(t, archive)
		var again bytes.Buffer
		if err != nil || Write(&again, Read(bytes.NewReader(archive))) != nil { // as for a hard link
			return
		}
		if got, err := describe(t, again.Bytes()); err != nil || !slices.Equal(got, want) {
			t.Errorf("written again it has %q, want %q: %v", got, want, err)
		}
	})
}
