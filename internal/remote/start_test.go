package remote

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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

// buffering takes all that it is sent at once, as a socket does, and answers when a slow link would have carried that.
type buffering struct {
	pending int
	answers []string
}

func (b *buffering) Write(p []byte) (int, error) { b.pending += len(p); return len(p), nil }
func (b *buffering) Close() error                { return nil }

func (b *buffering) Read(p []byte) (int, error) {
	const bytesPerSecond = 20_000
	time.Sleep(time.Duration(b.pending) * time.Second / bytesPerSecond)
	answer := b.answers[0]
	b.pending, b.answers = 0, b.answers[1:]
	return copy(p, guest.HelperMark+answer+"\n"), nil
}

func TestASlowLinkIsNotTakenForASilentShell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const blocks = 7
		starter := newStarter(MicroVM{Helper: func(string) ([]byte, error) { return make([]byte, blocks*blockBytes-1), nil }})
		shell := &buffering{answers: slices.Concat([]string{"needs aarch64 0 cat"}, slices.Repeat([]string{"ready"}, blocks), []string{guest.HelperGreeting})}
		progress := 0
		conn := testkit.Must(starter.start(shell, func() { progress++ }))(t)
		if conn.(*terminal).timedOut.Load() || progress != blocks {
			t.Errorf("it timed out, or made progress only %d times", progress)
		}
	})
}
