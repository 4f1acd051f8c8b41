package report

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/moby/buildkit/client"
	"github.com/opencontainers/go-digest"
)

// maxLineBytes is where a line that never ends is broken.
const maxLineBytes = 4096

// A printer turns BuildKit's status updates into lines. Stages run side by
// side, so each line starts with the number of its step.
type printer struct {
	print    func(line string)
	steps    map[digest.Digest]*step
	numbered int
	// announced holds the downloads and extractions that have had their line.
	announced map[string]bool
	// failed is the first step that failed.
	failed *step
}

type step struct {
	name string
	// number is zero until the step has had its first line.
	number int
	// unfinished is output that lacks its newline so far.
	unfinished []byte
	// recent holds its last lines.
	recent []string
}

// A FailedStep is zero if the build failed outside any step, or not at all.
type FailedStep struct {
	Name string
	// Output is the end of what it printed.
	Output string
}

var baseLookUp = regexp.MustCompile(`(?:load metadata for|resolve image config for) (?:docker-image://)?(\S+)$`)

// Base names the image that the step was looking up, if that is what it did.
func (s FailedStep) Base() string {
	if match := baseLookUp.FindStringSubmatch(s.Name); match != nil {
		return match[1]
	}
	return ""
}

// Follow prints a build's progress until statuses is closed. The lines may not be [Printable].
func Follow(statuses <-chan *client.SolveStatus, print func(string)) FailedStep {
	p := &printer{print: print, steps: map[digest.Digest]*step{}, announced: map[string]bool{}}
	for status := range statuses {
		p.update(status)
	}
	if p.failed == nil {
		return FailedStep{}
	}
	return FailedStep{p.failed.name, strings.Join(p.failed.recent, "\n")}
}

func (p *printer) update(status *client.SolveStatus) {
	for _, vertex := range status.Vertexes {
		s := p.step(vertex.Digest)
		s.name, _, _ = strings.Cut(vertex.Name, "\n")
		if vertex.Started != nil && !isInternal(s.name) {
			p.printTitle(s, vertex.Cached)
		}
		// One failure cancels the steps beside it.
		if p.failed == nil && vertex.Error != "" && !strings.HasSuffix(vertex.Error, context.Canceled.Error()) {
			p.failed = s
		}
	}
	for _, task := range status.Statuses {
		p.announce(task)
	}
	for _, log := range status.Logs {
		p.output(p.step(log.Vertex), log.Data)
	}
	for _, vertex := range status.Vertexes {
		if s := p.step(vertex.Digest); vertex.Completed != nil && len(s.unfinished) > 0 {
			p.output(s, []byte("\n"))
		}
	}
	for _, warning := range status.Warnings {
		p.print("warning: " + strings.ReplaceAll(string(warning.Short), "\n", " "))
	}
}

// isInternal picks out the steps that match no line of the Dockerfile.
// Looking up a base counts as one that does, since it can take long.
func isInternal(name string) bool {
	return strings.HasPrefix(name, "[internal] ") && !strings.HasPrefix(name, "[internal] load metadata")
}

func (p *printer) step(id digest.Digest) *step {
	if p.steps[id] == nil {
		p.steps[id] = &step{}
	}
	return p.steps[id]
}

func (p *printer) printTitle(s *step, cached bool) {
	if s.number != 0 {
		return
	}
	p.numbered++
	s.number = p.numbered
	title := strings.TrimPrefix(s.name, "[internal] ")
	if cached {
		title += " (cached)"
	}
	p.line(s, title)
}

func (p *printer) line(s *step, text string) {
	p.printTitle(s, false)
	p.print(fmt.Sprintf("#%d %s", s.number, text))
}

func (p *printer) announce(task *client.VertexStatus) {
	verb, blob, _ := strings.Cut(task.ID, "sha256:")
	if p.announced[task.ID] || blob == "" {
		return
	}
	p.announced[task.ID] = true
	switch verb {
	case "":
		p.line(p.step(task.Vertex), fmt.Sprintf("downloading layer %.12s (%.1f MB)", blob, float64(task.Total)/1e6))
	case "extracting ":
		p.line(p.step(task.Vertex), fmt.Sprintf("extracting layer %.12s", blob))
	}
}

func (p *printer) output(s *step, data []byte) {
	s.unfinished = append(s.unfinished, data...)
	for {
		line, rest, ended := bytes.Cut(s.unfinished, []byte("\n"))
		if len(line) > maxLineBytes {
			line, rest = s.unfinished[:maxLineBytes], s.unfinished[maxLineBytes:]
		} else if !ended {
			return
		}
		text := afterLastReturn(string(line))
		p.line(s, text)
		s.recent = append(s.recent[max(0, len(s.recent)+1-outputLines):], text)
		s.unfinished = rest
	}
}

// afterLastReturn is what a terminal would end up showing of a line that redraws itself.
func afterLastReturn(line string) string {
	line = strings.TrimRight(line, "\r")
	return line[strings.LastIndexByte(line, '\r')+1:]
}

var controlSequence = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)

// Printable removes what could take over the user's terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, controlSequence.ReplaceAllString(text, ""))
}
