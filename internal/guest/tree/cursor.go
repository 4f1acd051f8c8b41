package tree

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// openLevels bounds a cursor's descriptors. A cursor keeps its deepest openLevels directories open.
// Above those it keeps one in every openLevels, from which it can reopen the rest.
const openLevels = 32

// cursor is a place in a tree. It moves a level at a time, so that work on a file does not grow with its depth.
type cursor struct {
	top string
	// names lead from the top to the place.
	names []string
	// open has the top, and then a directory or nil for each name.
	open []*os.Root
}

func openCursor(top string) (*cursor, error) {
	root, err := os.OpenRoot(top + "/.") // which fails at once for a pipe
	if err != nil {
		return nil, withPath(err, top)
	}
	return &cursor{top: top, open: []*os.Root{root}}, nil
}

func (c *cursor) close() {
	c.up(0)
	c.open[0].Close()
}

func (c *cursor) depth() int { return len(c.names) }

// down enters a directory, which is opened only when it is needed.
func (c *cursor) down(name string) {
	c.names, c.open = append(c.names, name), append(c.open, nil)
}

// up goes back to a depth.
func (c *cursor) up(depth int) {
	for level := c.depth(); level > depth; level-- {
		c.closeLevel(level)
	}
	c.names, c.open = c.names[:depth], c.open[:depth+1]
}

func (c *cursor) closeLevel(level int) {
	if c.open[level] != nil {
		c.open[level].Close()
		c.open[level] = nil
	}
}

// dir returns the cursor's directory, which is open until the cursor next moves.
func (c *cursor) dir() (*os.Root, error) {
	level := c.depth()
	for c.open[level] == nil {
		level--
	}
	for level < c.depth() {
		next := (level/openLevels + 1) * openLevels // opening several levels at once takes fewer calls
		if next > c.depth() {
			next = level + 1
		}
		dir, err := c.open[level].OpenRoot(strings.Join(c.names[level:next], "/") + "/.")
		if err != nil {
			return nil, withPath(err, filepath.Join(c.top, filepath.Join(c.names[:next]...)))
		}
		c.open[next] = dir
		for above := max(level+1-openLevels, 0); above <= next-openLevels; above++ {
			if above%openLevels != 0 {
				c.closeLevel(above)
			}
		}
		level = next
	}
	return c.open[level], nil
}

// show returns the path of a file in the cursor's directory.
func (c *cursor) show(name string) string {
	return filepath.Join(c.top, filepath.Join(c.names...), name)
}

// relative returns the path, with slashes, from the top to a file in the cursor's directory.
func (c *cursor) relative(name string) string {
	return path.Join(path.Join(c.names...), name)
}

// explain puts the full path into an error about a file in the cursor's directory.
func (c *cursor) explain(err error, name string) error {
	if err == nil {
		return nil
	}
	return withPath(err, c.show(name))
}

func withPath(err error, path string) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return &fs.PathError{Op: failed.Op, Path: path, Err: failed.Err}
	}
	return err
}
