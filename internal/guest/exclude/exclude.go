// Package exclude matches paths against patterns like those of a .dockerignore file.
//
// https://docs.docker.com/build/concepts/context/#dockerignore-files
package exclude

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
)

// List is asked about paths that are relative to the top of a tree, with forward slashes.
// It never excludes the top itself, and a nil List excludes nothing. It is not safe for concurrent use.
type List struct {
	matcher *patternmatcher.PatternMatcher
}

// New returns nil if there is no pattern.
func New(patterns []string) (*List, error) {
	if len(patterns) == 0 {
		return nil, nil
	}
	cleaned := make([]string, len(patterns))
	for i, given := range patterns {
		glob, isException := strings.CutPrefix(strings.TrimSpace(given), "!")
		glob = strings.TrimSpace(glob)
		if len(glob) > 1 {
			glob = strings.TrimPrefix(path.Clean(filepath.ToSlash(glob)), "/")
		}
		if !isValid(glob) {
			return nil, fmt.Errorf("%.200q is not a valid pattern", given)
		}
		if cleaned[i] = glob; isException {
			cleaned[i] = "!" + glob
		}
	}
	matcher, err := patternmatcher.New(cleaned)
	return &List{matcher}, err
}

// isValid tries a match, because the matcher compiles a pattern only when it first needs it.
func isValid(glob string) bool {
	matcher, err := patternmatcher.New([]string{glob})
	if err != nil || glob == "" || strings.ContainsAny(glob, "\n\x00") {
		return false
	}
	_, err = matcher.MatchesOrParentMatches("name")
	return err == nil
}

// Has reports whether a path is excluded.
func (l *List) Has(name string) bool {
	if l == nil || name == "." {
		return false
	}
	excluded, _ := l.matcher.MatchesOrParentMatches(name) // every pattern has passed isValid
	return excluded
}

// HasTree reports whether a path is excluded with all that may be below it.
func (l *List) HasTree(dir string) bool {
	return l.Has(dir) && !slices.ContainsFunc(l.matcher.Patterns(), func(p *patternmatcher.Pattern) bool {
		return p.Exclusion() && ReachesBelow(filepath.ToSlash(p.String()), dir)
	})
}

// ReachesBelow reports whether pattern could match a path inside dir.
func ReachesBelow(pattern, dir string) bool {
	globs, names := strings.Split(pattern, "/"), strings.Split(dir, "/")
	for i, name := range names[:min(len(names), len(globs))] {
		if strings.Contains(globs[i], "**") {
			return true
		}
		if matched, err := path.Match(globs[i], name); err == nil && !matched {
			return false
		}
	}
	return len(globs) > len(names)
}
