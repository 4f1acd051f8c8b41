package testkit

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit/fixture"
)

// Busybox returns a static program that is a shell if it is named sh, with its tools built in.
func Busybox(t testing.TB) []byte {
	t.Helper()
	program, err := os.ReadFile("/bin/busybox")
	if err != nil || strings.Contains(string(program[:min(len(program), 4096)]), "/ld-") {
		Skip(t, "it needs a static /bin/busybox, which is in Debian's busybox-static")
	}
	return program
}

// Screen gathers what a terminal shows.
type Screen struct {
	fixture.Output
	t testing.TB
	// Ended is closed when there is no more to read.
	Ended chan struct{}
}

// Watch starts reading a terminal.
func Watch(t testing.TB, terminal io.Reader) *Screen {
	s := &Screen{t: t, Ended: make(chan struct{})}
	go func() {
		defer close(s.Ended)
		_, _ = io.Copy(s, terminal) // a closed terminal is an error, or not
	}()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the terminal shows %q", s.String())
		}
	})
	return s
}

// Await waits until the terminal has shown text.
func (s *Screen) Await(text string) {
	s.t.Helper()
	Eventually(s.t, "the terminal shows "+text, func() bool { return strings.Contains(s.String(), text) })
}
