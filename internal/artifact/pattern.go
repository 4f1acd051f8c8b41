package artifact

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandpit/sandpit/internal/guest/exclude"
)

// extendedGlob matches groups such as @(a|b), which would be taken for plain text.
var extendedGlob = regexp.MustCompile(`[?*+@!]\(`)

// CheckPattern reports why text cannot be one of package.patterns.
func CheckPattern(text string) error {
	glob := strings.TrimPrefix(text, "!")
	switch {
	case glob == "" || !doublestar.ValidatePattern(glob):
		return fmt.Errorf("%q is not a valid pattern; write one such as '!**/*.log'", text)
	case extendedGlob.MatchString(text):
		return fmt.Errorf("%q has a group in parentheses, which is not supported; use {a,b} or several patterns", text)
	}
	return nil
}

// A step is one of the sources of patterns, in the order in which they apply.
type step int

const (
	serviceFiles step = iota
	dependencies
	servicePatterns
	sandboxPatterns
	copiedPaths
)

// pattern includes or excludes paths that are relative to the service directory.
type pattern struct {
	step     step
	excludes bool
	glob     string
	ups      int // how many "../" it starts with
}

func newPattern(s step, text string) *pattern {
	glob, excludes := strings.CutPrefix(text, "!")
	glob = path.Clean(glob)
	return &pattern{step: s, excludes: excludes, glob: glob, ups: countUps(glob)}
}

func countUps(name string) int {
	ups := 0
	for segment := range strings.SplitSeq(name, "/") {
		if segment != ".." {
			break
		}
		ups++
	}
	return ups
}

// matches reports whether p matches name. A pattern that ends in a plain name also matches everything in a directory of that
// name. A wildcard never matches "..".
func (p *pattern) matches(name string) bool {
	if p.ups != countUps(name) {
		return false
	}
	endsInName := !strings.ContainsAny(path.Base(p.glob), "*?")
	return doublestar.MatchUnvalidated(p.glob, name) || endsInName && doublestar.MatchUnvalidated(p.glob+"/**", name)
}

// coversTree reports whether p matches everything that could be inside dir.
func (p *pattern) coversTree(dir string) bool {
	last := path.Base(p.glob)
	return (last == "**" || !strings.ContainsAny(last, "*?")) && p.matches(dir)
}

// reachesInto reports whether p could match something inside dir.
func (p *pattern) reachesInto(dir string) bool {
	// A {a,b} group may hold slashes, so the pattern cannot be compared segment by segment.
	return p.matches(dir) || strings.Contains(p.glob, "{") || exclude.ReachesBelow(p.glob, dir)
}

// In a patternList, the last pattern that matches a path decides.
type patternList []*pattern

// lastMatch returns nil if no pattern matches.
func (l patternList) lastMatch(name string) *pattern {
	for _, p := range slices.Backward(l) {
		if p.matches(name) {
			return p
		}
	}
	return nil
}

// excludes returns fallback if no pattern matches.
func (l patternList) excludes(name string, fallback bool) bool {
	if p := l.lastMatch(name); p != nil {
		return p.excludes
	}
	return fallback
}

// excludesTree reports whether everything in dir is left out. It returns fallback if no pattern decides that.
func (l patternList) excludesTree(dir string, fallback bool) bool {
	for _, p := range slices.Backward(l) {
		if p.excludes && p.coversTree(dir) {
			return true
		}
		if !p.excludes && p.reachesInto(dir) {
			return false
		}
	}
	return fallback
}

var globSyntax = regexp.MustCompile(`[\\*?\[\]{}!]`)

// quoteGlob returns the pattern that matches only name.
func quoteGlob(name string) string { return globSyntax.ReplaceAllString(name, `\$0`) }
