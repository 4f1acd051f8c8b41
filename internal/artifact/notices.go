package artifact

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

// maxNamed is how many paths a notice spells out.
const maxNamed = 3

var (
	dotenvFile = regexp.MustCompile(`^\.env(\..+)?$`)
	// dotenvSample matches the files that show which variables to set.
	dotenvSample = regexp.MustCompile(`\.(example|sample|template|dist)$`)
)

// notices warns of omitted files that a build may need, and of included files that may be there by mistake.
func (s *selection) notices(patternsKey string) []string {
	var notices []string
	for _, p := range s.patterns {
		if p.step != dependencies && p.step != servicePatterns {
			continue
		}
		if removed := s.removedBy(p); len(removed) > 0 {
			notices = append(notices, fmt.Sprintf("left out %s; if the build needs that, add '%s' to %s, and if not, list it in .dockerignore",
				joinFirstFew(removed), p.restorePattern(), patternsKey))
		}
	}

	var packages []string
	for _, dir := range s.packages {
		packages = append(packages, path.Join(s.prefix, dir))
	}
	if len(packages) > 0 {
		notices = append(notices, fmt.Sprintf("left out %s, since a directory with %s is a package, and may hold secrets", joinFirstFew(packages), packageMarker))
	}

	var secrets, outsideLinks []string
	for _, entry := range s.files.Entries {
		name, target := path.Base(entry.Path), path.Join(path.Dir(entry.Path), entry.LinkTarget)
		switch {
		case entry.LinkTarget != "" && (path.IsAbs(entry.LinkTarget) || countUps(target) > 0):
			outsideLinks = append(outsideLinks, path.Join(s.prefix, entry.Path))
		case entry.Mode.IsRegular() && dotenvFile.MatchString(name) && !dotenvSample.MatchString(name):
			secrets = append(secrets, path.Join(s.prefix, entry.Path))
		}
	}
	if len(secrets) > 0 {
		notices = append(notices, fmt.Sprintf("the artifact includes %s, which may hold secrets; to leave that out, list it in .dockerignore",
			joinFirstFew(secrets)))
	}
	if len(outsideLinks) > 0 {
		notices = append(notices, fmt.Sprintf("links are not followed, so the build does not get what lies outside the artifact behind %s; copy it in if it is needed",
			joinFirstFew(outsideLinks)))
	}
	return notices
}

// restorePattern returns the pattern that brings back what p removed.
func (p *pattern) restorePattern() string {
	if p.step == dependencies {
		return p.glob + "/**"
	}
	return p.glob
}

func joinFirstFew(names []string) string {
	if len(names) <= maxNamed {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
}
