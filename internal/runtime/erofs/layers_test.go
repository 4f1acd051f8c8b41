//go:build linux

package erofs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/runtime/erofs"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// An overlay makes layers and their images, on a file system of its own.
type overlay struct {
	*testing.T
	dir string
}

func newOverlay(t *testing.T) overlay {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		testkit.Skip(t, "mounting needs root: "+err.Error())
	}
	t.Cleanup(func() { testkit.Check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return overlay{t, dir}
}

func (o overlay) newDir() string { return testkit.Must(os.MkdirTemp(o.dir, ""))(o) }

// mounted calls use with the root of the layers. Changes to it go to upper, unless that is empty.
func (o overlay) mounted(layers []erofs.Layer, upper string, use func(root string)) {
	var dirs []string
	for _, layer := range slices.Backward(layers) {
		dirs = append(dirs, layer.Dir)
	}
	options := "redirect_dir=on,index=off,lowerdir=" + strings.Join(append(dirs, o.newDir()), ":")
	if upper != "" {
		options += ",upperdir=" + upper + ",workdir=" + o.newDir()
	}
	root := o.newDir()
	testkit.Check(o, unix.Mount("overlay", root, "overlay", 0, options))
	defer func() { testkit.Check(o, unix.Unmount(root, unix.MNT_DETACH)) }()
	use(root)
}

// with returns the layers, and one more that holds a change.
func (o overlay) with(layers []erofs.Layer, change func(root string)) []erofs.Layer {
	upper := o.newDir()
	o.mounted(layers, upper, change)
	return append(slices.Clone(layers), erofs.Layer{Dir: upper, ID: upper})
}

type written struct {
	path  string
	bytes []byte
}

// write makes an image, from a copy of an earlier one unless that is zero.
func (o overlay) write(layers []erofs.Layer, earlier written) (image written) {
	image.path = filepath.Join(o.newDir(), "disk")
	var index *erofs.Index
	if earlier.path != "" {
		index = testkit.Must(erofs.LoadIndex(earlier.path + ".index"))(o)
		testkit.Check(o, index.Copy(o.Context(), image.path, earlier.path))
	}
	o.mounted(layers, "", func(root string) {
		index = testkit.Must(erofs.WriteTree(o.Context(), image.path, erofs.Tree{Root: root, Layers: layers}, index))(o)
	})
	testkit.Check(o, index.Save(image.path+".index"))
	if sum := testkit.Must(new(fsutil.Checksums).Of(image.path))(o); sum != index.Checksum {
		o.Errorf("the image's checksum is %v, but its index says %v", sum, index.Checksum)
	}
	image.bytes = testkit.Must(os.ReadFile(image.path))(o)
	return image
}

// changeAtRandom uses few names, sizes and times, so that different files often look alike.
func changeAtRandom(random *rand.Rand, root string) {
	pick := func() string {
		path := root
		for range 1 + random.IntN(3) {
			if info, err := os.Lstat(path); err != nil || !info.IsDir() {
				break
			}
			path = filepath.Join(path, string(rune('a'+random.IntN(3))))
		}
		return path
	}
	for range 1 + random.IntN(12) {
		switch path := pick(); random.IntN(10) { // many of these fail, which changes nothing
		case 0, 1:
			_ = os.WriteFile(path, bytes.Repeat([]byte{byte(random.Int())}, random.IntN(3)*3000), 0o644)
			_ = os.Chtimes(path, time.Time{}, time.Unix(1, 0))
		case 2, 3:
			_ = os.Mkdir(path, 0o755)
		case 4:
			_ = os.RemoveAll(path)
		case 5:
			_ = unix.Rename(pick(), path)
		case 6:
			_ = os.Link(pick(), path)
		case 7:
			_ = os.Symlink(string(rune('a'+random.IntN(3))), path)
		case 8:
			_ = os.Chmod(path, 0o700|fs.FileMode(random.IntN(0o100)))
		case 9:
			_ = os.Lchown(path, random.IntN(3), random.IntN(3))
		}
	}
}

func TestAnImageFromACopyEqualsANewOne(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			o, random := newOverlay(t), rand.New(rand.NewPCG(seed, 0))
			var layers []erofs.Layer
			var image written
			for round := range 40 {
				layers = layers[:max(0, len(layers)-random.IntN(3))]
				for added := random.IntN(4); added > 0 || len(layers) == 0; added-- {
					layers = o.with(layers, func(root string) { changeAtRandom(random, root) })
				}
				image = o.write(layers, image)
				if !bytes.Equal(image.bytes, o.write(layers, written{}).bytes) {
					t.Fatalf("they differ in round %d", round)
				}
			}
		})
	}
}

func TestARenamedDirectoryIsNotTakenForTheOneItReplaced(t *testing.T) {
	o := newOverlay(t)
	base := o.with(nil, func(root string) { testkit.WriteTree(t, root, map[string]string{"old/file": "old", "new/file": "new"}) })
	renamed := o.with(base, func(root string) {
		testkit.Check(t, errors.Join(os.RemoveAll(root+"/old"), os.Rename(root+"/new", root+"/old")))
	})
	if !bytes.Equal(o.write(renamed, o.write(base, written{})).bytes, o.write(renamed, written{}).bytes) {
		t.Error("the image has the replaced directory's file")
	}
}

func TestSharedLayersAreNotReadAgain(t *testing.T) {
	o := newOverlay(t)
	adding := func(name, text string) func(string) {
		return func(root string) { testkit.WriteTree(t, root, map[string]string{name: text}) }
	}
	base := o.with(nil, adding("z/base", "as it was read"))
	first := o.write(o.with(base, adding("a", "first edit")), written{})
	adding("z/base", "as it is by now")(base[0].Dir)
	second := o.write(o.with(base, adding("a", "second edit")), first)
	for text, want := range map[string]bool{"as it was read": true, "second edit": true, "first edit": false} {
		if bytes.Contains(second.bytes, []byte(text)) != want {
			t.Errorf("that the image holds %q should be %v", text, want)
		}
	}
}

func TestDamageIsNotPassedOn(t *testing.T) {
	dir := t.TempDir()
	disk, indexPath, copyPath := filepath.Join(dir, "disk"), filepath.Join(dir, "index"), filepath.Join(dir, "copy")
	tree := erofs.Tree{Root: testkit.WriteTree(t, t.TempDir(), map[string]string{"file": "content"})}
	index := testkit.Must(erofs.WriteTree(t.Context(), disk, tree, nil))(t)
	testkit.Check(t, index.Save(indexPath))
	goodDisk, goodIndex := testkit.Must(os.ReadFile(disk))(t), testkit.Must(os.ReadFile(indexPath))(t)

	for name, damage := range map[string]func([]byte) []byte{
		"empty":     func([]byte) []byte { return nil },
		"cut short": func(data []byte) []byte { return data[:len(data)-1] },
		"changed":   func(data []byte) []byte { data[len(data)/2]++; return data },
	} {
		testkit.Check(t, errors.Join(os.WriteFile(disk, damage(slices.Clone(goodDisk)), 0o600), os.WriteFile(indexPath, damage(slices.Clone(goodIndex)), 0o600)))
		if _, err := erofs.LoadIndex(indexPath); err == nil {
			t.Errorf("an index that is %s was loaded", name)
		}
		if err := index.Copy(t.Context(), copyPath, disk); err == nil {
			t.Errorf("an image that is %s was copied", name)
		}
		if _, err := os.Stat(copyPath); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the copy of an image that is %s is still there: %v", name, err)
		}
	}
}
