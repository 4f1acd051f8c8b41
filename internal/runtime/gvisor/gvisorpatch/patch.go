package gvisorpatch

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// A hunk replaces one run of whole lines in a file.
type hunk struct {
	file     string
	old, new string
}

// parsePatch reads a unified diff. What comes before its first file is the reason for it.
// Line numbers are ignored, so that a patch outlives changes elsewhere in its files.
func parsePatch(text string) ([]hunk, error) {
	var hunks []hunk
	var file string
	inHunk := false
	for line := range strings.Lines(strings.TrimRight(text, "\n") + "\n") {
		if line == "\n" { // editors strip the space from an empty line of context
			line = " \n"
		}
		switch {
		case strings.HasPrefix(line, "--- a/"), strings.HasPrefix(line, "diff "):
			inHunk = false
		case strings.HasPrefix(line, "+++ b/"):
			file, _, _ = strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, "+++ b/")), "\t")
		case strings.HasPrefix(line, "@@") && file != "":
			hunks, inHunk = append(hunks, hunk{file: file}), true
		case inHunk:
			last := &hunks[len(hunks)-1]
			switch line[0] {
			case ' ':
				last.old += line[1:]
				last.new += line[1:]
			case '-':
				last.old += line[1:]
			case '+':
				last.new += line[1:]
			default:
				return nil, fmt.Errorf("a line of a hunk starts with none of ' ', '-' and '+': %q", line)
			}
		}
	}
	if len(hunks) == 0 {
		return nil, errors.New("it has no hunk")
	}
	return hunks, nil
}

// apply fails unless the hunk's old lines occur exactly once.
func (h hunk) apply(module *os.Root) error {
	content, err := module.ReadFile(h.file)
	if err != nil {
		return err
	}
	text, old := "\n"+string(content), "\n"+h.old // so that only whole lines match
	at := strings.Index(text, old)
	switch {
	case at < 0:
		return fmt.Errorf("%s no longer has these lines:\n%s", h.file, h.old)
	case at != strings.LastIndex(text, old):
		return fmt.Errorf("%s has these lines more than once, so the hunk needs more context:\n%s", h.file, h.old)
	}
	return module.WriteFile(h.file, []byte(text[1:at+1]+h.new+text[at+len(old):]), 0o644)
}
