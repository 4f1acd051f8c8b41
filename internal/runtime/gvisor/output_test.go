//go:build linux

package gvisor

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
)

// readOutput returns what a reader makes of a file that grows by each of the parts.
func readOutput(t *testing.T, parts ...[]byte) (lines []runtime.Line, exitCode int) {
	file := testkit.Must(os.Create(filepath.Join(t.TempDir(), outputFile)))(t)
	defer file.Close()
	r := &outputReader{file: file, exited: make(chan struct{}), print: func(line runtime.Line) { lines = append(lines, line) }}
	for _, part := range parts {
		testkit.Must(file.Write(part))(t)
		exitCode, _ = r.finish()
	}
	return lines, exitCode
}

func TestABacklogThatNoInitWouldLeaveIsSkipped(t *testing.T) {
	line := guest.Record{Kind: guest.Stdout, Text: bytes.Repeat([]byte("x"), 1022)}.Append(nil)
	lines, _ := readOutput(t, bytes.Repeat(line, guest.MaxBacklogBytes/len(line)))
	if len(lines) != guest.MaxBacklogBytes/len(line) {
		t.Errorf("the longest backlog gave only %d lines", len(lines))
	}

	lines, code := readOutput(t, append(bytes.Repeat(line, 4*guest.MaxBacklogBytes/len(line)), "olast\nx7\n"...))
	noticed := slices.ContainsFunc(lines, func(line runtime.Line) bool { return strings.Contains(line.Text, "were skipped") })
	if len(lines) > guest.MaxBacklogBytes/len(line) || !noticed || lines[len(lines)-1].Text != "last" || code != 7 {
		t.Errorf("got %d lines and the code %d, and a notice is %v", len(lines), code, noticed)
	}
}

func FuzzOutputFile(f *testing.F) {
	f.Add([]byte("oout\neerr\nnnotice\nmkilled\no\nx3\nx4\nounfinished"), uint16(7))
	f.Add([]byte("panic: no record\n\nxnot a code\nx-99999999999999999999\no\x00\xff\n"), uint16(18))
	f.Fuzz(func(t *testing.T, content []byte, cut uint16) {
		lines, code := readOutput(t, content)
		for _, line := range lines {
			if line.Stream == "" || line.Refusal != nil || len(line.Text) > chunkBytes || strings.Contains(line.Text, "\n") {
				t.Errorf("got the line %+v", line)
			}
		}
		if len(content) >= chunkBytes || bytes.Contains(content, []byte("\n\x00")) { // zeros pass for a hole at the start of a read
			return
		}
		at := min(int(cut), len(content))
		if inParts, codeInParts := readOutput(t, content[:at], content[at:]); !slices.Equal(inParts, lines) || codeInParts != code {
			t.Errorf("read in two parts it gave %v and %d, and whole %v and %d", inParts, codeInParts, lines, code)
		}
	})
}
