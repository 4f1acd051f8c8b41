package remote

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestTheLineFitsEveryShell(t *testing.T) {
	starter := newStarter(MicroVM{})
	line := starter.line()
	if len(line) >= 1024 || strings.Count(line, "'") != 2 || strings.ContainsAny(line[:len(line)-1], "\t\n!") || strings.Contains(line, guest.HelperMark) {
		t.Errorf("%d bytes: %s", len(line), line)
	}
}

// scripted is a shell that prints the same whatever it is sent.
type scripted struct{ io.Reader }

func (scripted) Write(p []byte) (int, error) { return len(p), nil }
func (scripted) Close() error                { return nil }

func TestWhatAShellSaysIsExplained(t *testing.T) {
	const needs = "@ needs aarch64 0 cat\n@ ready\n"
	for printed, want := range map[string]string{
		"@ lacks stty\r\n":                        `the image has no "stty"; install coreutils`,
		needs + "head: No space left\n@ failed\n": "free some of its disk, or give the sandbox `execHelper: true`\nIt last printed \"head: No space left\"",
		needs + "@ damaged\n":                     "did not match its hash in the MicroVM, 3 times",
		needs + needs:                             "could not be written",
		"@ needs riscv64 0 cat\n":                 `no helper for the MicroVM's processor, "riscv64"`,
		"@ needs aarch64 -1 cat\n":                `has "-1" bytes`,
		"@ needs x86_64 0 cat\n":                  "no file for amd64",
		"exec: \x1b[2Jbash: not found":            "It last printed \"exec: \\x1b[2Jbash: not found\"\nThe image needs bash",
		strings.Repeat("y", 2*maxNoiseBytes):      "printed a lot",
	} {
		starter := newStarter(MicroVM{Helper: func(processor string) ([]byte, error) {
			if processor != "arm64" {
				return nil, errors.New("no file for " + processor)
			}
			return []byte("program"), nil
		}})
		var err error
		for again, tries := true, 0; again && tries < 5; tries++ {
			_, err = starter.start(scripted{strings.NewReader(strings.ReplaceAll(printed, "@ ", guest.HelperMark))}, func() {})
			_, again = errors.AsType[*Temporary](err)
		}
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}
