//go:build linux

package layers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Chain is a directory's index and layers, open for reading only. The zero value is an empty chain.
type Chain struct {
	Index
	dir string
	// Files are the index's file, and then those of its layers. They are safe to give to a guest's kernel.
	Files []*os.File
}

// ReadIndex reads that of the chain in dir.
func ReadIndex(dir string) (Index, error) {
	path := filepath.Join(dir, IndexFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return Index{}, err
	}
	index, err := Decode(data)
	if err != nil {
		return Index{}, fmt.Errorf("reading %s: %w", path, err)
	}
	return index, nil
}

// Open opens the chain in dir. It does not read the layers.
func Open(dir string) (*Chain, error) {
	index, err := ReadIndex(dir)
	if err != nil {
		return nil, err
	}
	c := &Chain{Index: index, dir: dir}
	for _, name := range c.Names() {
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			c.Close()
			return nil, err
		}
		c.Files = append(c.Files, file)
	}
	return c, nil
}

func (c *Chain) Close() {
	for _, file := range c.Files {
		file.Close()
	}
}

// Sync makes the chain's files survive a power cut, but not their names.
func (c *Chain) Sync() (err error) {
	for _, file := range c.Files {
		err = errors.Join(err, file.Sync())
	}
	return err
}

// Names lists the files of a chain, with the index first.
func (x Index) Names() []string {
	names := []string{IndexFile}
	for _, l := range x.Layers {
		names = append(names, l.Name())
	}
	return names
}

// ReadExtent fills the start of pages with one of the chain's extents, or a part of one.
func (c *Chain) ReadExtent(pages []byte, e Extent) error {
	file := c.Files[1+e.Layer]
	if _, err := file.ReadAt(pages[:e.Bytes()], int64(e.Offset)); err != nil {
		return fmt.Errorf("reading %s: %w", file.Name(), err)
	}
	return nil
}

// LinkTo makes dir hold this chain, in place of any chain that this one was written from.
// If the process dies meanwhile, dir holds one or the other.
func (c *Chain) LinkTo(dir string) error {
	old, _ := ReadIndex(dir) // there need be none
	for _, l := range c.Layers {
		if !slices.Contains(old.Layers, l) {
			if err := fsutil.LinkOrCopy(filepath.Join(c.dir, l.Name()), filepath.Join(dir, l.Name())); err != nil {
				return err
			}
		}
	}
	staged := filepath.Join(dir, IndexFile+".new")
	if err := fsutil.LinkOrCopy(filepath.Join(c.dir, IndexFile), staged); err != nil {
		return err
	}
	if err := os.Rename(staged, filepath.Join(dir, IndexFile)); err != nil {
		return err
	}
	return c.removeOtherLayers(dir)
}

func (x Index) removeOtherLayers(dir string) error {
	entries, err := os.ReadDir(dir)
	names := x.Names()
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), layerPrefix) && !slices.Contains(names, entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
