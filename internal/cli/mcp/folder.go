package mcp

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/guest/tree"
)

const (
	// maxCopyOutBytes keeps one call from filling the user's disk.
	maxCopyOutBytes = 4 << 30
	maxSkippedNames = 20
)

// folder is the absolute path of the only directory of the user's computer that the tools may touch.
// The model chooses paths in it, and the guest what is written there. Neither is trusted.
type folder string

// relative returns a path below the folder, with slashes. It takes an absolute one too.
func (f folder) relative(given string) (string, error) {
	name := filepath.FromSlash(given)
	if filepath.IsAbs(name) {
		name, _ = filepath.Rel(string(f), name) // with none, it is not local
	}
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is not in %s, the only folder of the user's computer that is shared; give a path below it, or \".\"", given, f)
	}
	return filepath.ToSlash(filepath.Clean(name)), nil
}

// source returns the file that a path from relative names, if no link leads to it.
func (f folder) source(name string) (file string, info fs.FileInfo, err error) {
	file = string(f)
	for part := range strings.SplitSeq(name, "/") {
		file = filepath.Join(file, part)
		if info, err = os.Lstat(file); err != nil {
			return "", nil, err
		}
		if !info.IsDir() && !info.Mode().IsRegular() {
			return "", nil, fmt.Errorf("%s is a link or a special file, which is not followed", file)
		}
	}
	return file, info, nil
}

// unpack writes a guest's tree, whose first entry is top, under a path from relative. It follows no link, and deletes nothing.
func (f folder) unpack(source tree.Source, top, name string, excluded func(below string) bool) (out copyOutOutput, err error) {
	skip := func(entry tree.Entry) error {
		if len(out.Skipped) < maxSkippedNames {
			out.Skipped = append(out.Skipped, fmt.Sprintf("%.200s", entry.Name))
		}
		return nil
	}
	if inRepository(name) {
		return out, fmt.Errorf("%s is part of a Git repository's own files, which a copy may not change", name)
	}
	err = tree.Options{SafeModes: true}.Unpack(string(f), func(sink tree.Sink) error {
		return source(tree.Limited(func(entry tree.Entry, content io.Reader) error {
			below, within := tree.Below(top, entry.Name)
			if !within || entry.Kind == tree.HardLink {
				return fmt.Errorf("the machine sent the %s %.200q, which was not asked for", entry.Kind, entry.Name)
			}
			entry.Name = path.Join(name, below)
			switch {
			case excluded(below), inRepository(path.Dir(entry.Name)):
				return nil
			case inRepository(entry.Name), entry.Kind == tree.Symlink && !staysInside(entry):
				return skip(entry)
			case entry.Kind == tree.File:
				if out.Bytes += entry.Size; entry.Size < 0 || out.Bytes > maxCopyOutBytes {
					return fmt.Errorf("there is more than %d GiB, and only a part was copied; exclude some", maxCopyOutBytes>>30)
				}
				out.Files++
			}
			return sink(entry, content)
		}))
	})
	return out, err
}

// inRepository finds .git as any file system may spell it. Git runs what its hooks and its config name.
func inRepository(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		part = strings.TrimRight(part, ". ")
		return strings.EqualFold(part, ".git") || strings.EqualFold(part, "git~1")
	})
}

// staysInside reports whether a link leads to somewhere in the folder, since the user's own programs will follow it.
// A ".." after a name is refused, because that name may itself be a link.
func staysInside(link tree.Entry) bool {
	rest := strings.TrimPrefix(link.Target, "./")
	for strings.HasPrefix(rest, "../") {
		rest = rest[len("../"):]
	}
	if path.IsAbs(link.Target) || strings.ContainsAny(rest, `\:`) || rest != ".." && slices.Contains(strings.Split(rest, "/"), "..") {
		return false
	}
	target := path.Join(path.Dir(link.Name), link.Target)
	return filepath.IsLocal(target) && !inRepository(target)
}
