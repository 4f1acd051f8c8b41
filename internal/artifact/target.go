package artifact

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Edits to these do not trigger a rebuild, even if they are part of the build.
var (
	unwatchedDirs     = append([]string{packageDir, ".git", "coverage"}, dependencyDirs...)
	unwatchedSuffixes = []string{".test.js", ".spec.js", "_test.py", ".test.py"}
)

// target is a directory tree or a single file that the caller wants watched.
type target struct {
	path   string // absolute, as the caller spelt it
	isTree bool
	// dockerfile is the custom Dockerfile of a tree, as in [Source].
	dockerfile string
	// holdsRules marks the ignore file of such a Dockerfile.
	holdsRules bool

	entry   string // path, with the links above it resolved
	real    string // what entry points to if it is a link, else entry
	existed bool   // when last located
	rules   *ignoreRules
}

func (t *target) locate() {
	t.entry = filepath.Join(resolveLinks(filepath.Dir(t.path)), filepath.Base(t.path))
	// The destination of a link may be gone for a moment while it is being saved.
	t.existed = exists(t.path)
	if t.existed || t.real == "" {
		t.real = resolveLinks(t.entry)
	}
}

func (t *target) readRules() {
	var err error
	if t.rules, err = readIgnoreRules(Source{t.real, t.dockerfile}); err != nil {
		// List reports the mistake. Watching continues, so that the fix is noticed.
		t.rules = &ignoreRules{}
	}
}

func (t *target) liesBelow(dir string) bool {
	_, entryInside := below(dir, t.entry)
	_, realInside := below(dir, t.real)
	return entryInside || realInside
}

// ignores reports whether changes to name, relative to the tree, do not matter. The names of directories above the tree are
// not considered.
func (t *target) ignores(name string, isDir bool) bool {
	dirs := strings.Split(name, "/")
	if !isDir {
		dirs = dirs[:len(dirs)-1]
	}
	if slices.ContainsFunc(dirs, func(dir string) bool { return slices.Contains(unwatchedDirs, dir) }) {
		return true
	}
	if isDir {
		return t.rules.excludesTree(name)
	}
	return t.rules.excludes(name) ||
		slices.ContainsFunc(unwatchedSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// below returns path relative to dir, with forward slashes, if it is inside dir.
func below(dir, path string) (name string, inside bool) {
	const separator = string(filepath.Separator)
	name, inside = strings.CutPrefix(path, strings.TrimSuffix(dir, separator)+separator)
	if !inside {
		return "", false
	}
	return filepath.ToSlash(name), true
}

// resolveLinks resolves the links in as much of path as exists.
func resolveLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolveLinks(parent), filepath.Base(path))
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// isDir is false for a link to a directory.
func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}
