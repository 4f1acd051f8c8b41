package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

const readme = "../../README.md"

var (
	codeBlock    = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	relativeLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor  = regexp.MustCompile(`[^\pL\pN _-]`)
)

// manual returns the paths of the pages under docs/.
func manual(t *testing.T) []string {
	return slices.Concat(testkit.Must(filepath.Glob("../../docs/*.md"))(t), testkit.Must(filepath.Glob("../../docs/*/*.md"))(t))
}

// readProse returns a page without its code blocks, whose comments look like headings.
func readProse(t *testing.T, page string) string {
	return codeBlock.ReplaceAllString(string(testkit.Must(os.ReadFile(page))(t)), "")
}

// anchors returns those that GitHub gives to a page's headings.
func anchors(t *testing.T, page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(readProse(t, page), -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkAndAnchorResolves(t *testing.T) {
	for _, page := range append(manual(t), readme, "../../gvisor/README.md") {
		for _, link := range relativeLink.FindAllStringSubmatch(readProse(t, page), -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
		}
	}
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	text := readProse(t, readme)
	for _, page := range manual(t) {
		if link := "](" + strings.TrimPrefix(filepath.ToSlash(page), "../../") + ")"; !strings.Contains(text, link) {
			t.Errorf("the README does not link to %s", page)
		}
	}
}
