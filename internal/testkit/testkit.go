// Package testkit holds what the tests of several packages need: built
// programs, files, and a network of their own.
package testkit

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit/fixture"
)

// timeout is how long a test waits for something that should happen at once.
// It guards against a hang and measures nothing.
const timeout = 60 * time.Second

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must is Check for a call that also returns a value: Must(os.Open(name))(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Contains fails the test for each of the parts that text lacks.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("missing %q in:\n%.20000s", part, text)
		}
	}
}

// Skip skips a test that this machine cannot run. In CI it fails instead.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must run this test, but %s", reason)
	}
	t.Skip(reason)
}

// Eventually waits until happened reports true, and ends the test if it never does.
func Eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(timeout); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// WriteTree writes files, named by slash-separated paths, under dir and returns dir.
func WriteTree(t testing.TB, dir string, files map[string]string) string {
	t.Helper()
	Check(t, fixture.WriteFiles(dir, files))
	return dir
}
