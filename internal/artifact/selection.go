package artifact

import (
	"path"
	"slices"
	"strings"
)

// packageMarker is the file that marks a directory as a packaged service.
const packageMarker = "serverless-state.json"

// selection is the result of listing a directory under a list of patterns.
type selection struct {
	ignore   *ignoreRules
	prefix   string   // the artifact, relative to the service directory
	omitted  []string // relative to the artifact
	patterns patternList

	files   *Files
	removed map[string]*pattern // the topmost paths that patterns left out
	// packages holds the directories that were left out as packaged services.
	packages []string
}

// read lists root under the given patterns.
func (s selection) read(root string, patterns []*pattern) (*selection, error) {
	s.patterns, s.removed = patterns, map[string]*pattern{}
	var err error
	if s.files, err = listFiltered(root, &s); err != nil {
		return nil, err
	}
	s.dropPackages()
	for _, entry := range s.files.Entries {
		delete(s.removed, entry.Path) // a directory that stays for something in it
	}
	topmost := map[string]*pattern{}
	for name, by := range s.removed {
		if s.removed[path.Dir(name)] == nil {
			topmost[name] = by
		}
	}
	s.removed = topmost
	return &s, nil
}

// dropPackages removes packaged services whatever the patterns say, because their templates hold resolved secrets.
func (s *selection) dropPackages() {
	s.packages = nil
	inPackage := func(entry Entry) bool {
		return slices.ContainsFunc(s.packages, func(dir string) bool { return within(dir, entry.Path) })
	}
	for _, entry := range s.files.Entries {
		if entry.Mode.IsDir() && !inPackage(entry) && exists(hostPath(s.files.Root, path.Join(entry.Path, packageMarker))) {
			s.packages = append(s.packages, entry.Path)
		}
	}
	s.files.Entries = slices.DeleteFunc(s.files.Entries, inPackage)
}

func (s *selection) excludes(name string) bool {
	switch {
	case slices.Contains(s.omitted, name) || s.ignore.excludes(name):
		return true
	case s.ignore.isBuildFile(name):
		return false
	}
	p := s.patterns.lastMatch(path.Join(s.prefix, name))
	if p == nil || !p.excludes {
		return false
	}
	s.removed[name] = p
	return true
}

func (s *selection) excludesTree(dir string) bool {
	return slices.Contains(s.omitted, dir) || s.ignore.excludesTree(dir) || s.patterns.excludesTree(path.Join(s.prefix, dir), false)
}

// hasContent reports whether any file or link at or below dir is left, other than the build's own.
func (s *selection) hasContent(dir string) bool {
	return slices.ContainsFunc(s.files.Entries, func(entry Entry) bool {
		return !entry.Mode.IsDir() && !s.ignore.isBuildFile(entry.Path) && within(dir, entry.Path)
	})
}

// lost reports whether patterns removed name, or all the content that it had.
func (s *selection) lost(name string) bool {
	for removed := range s.removed {
		if within(removed, name) || within(name, removed) {
			return !s.hasContent(name)
		}
	}
	return false
}

// removedBy returns the paths that p left out, sorted and relative to the service directory.
func (s *selection) removedBy(p *pattern) []string {
	var names []string
	for name, by := range s.removed {
		if by == p {
			names = append(names, path.Join(s.prefix, name))
		}
	}
	slices.Sort(names)
	return names
}

// within reports whether name is dir or lies inside it.
func within(dir, name string) bool {
	return dir == "." || name == dir || strings.HasPrefix(name, dir+"/")
}
