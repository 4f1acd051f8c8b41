package initclient

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/guest"
)

// scriptedInit answers any request with a text.
type scriptedInit struct {
	net.Conn
	answer io.Reader
}

func (s scriptedInit) Read(p []byte) (int, error) { return s.answer.Read(p) }
func (scriptedInit) Write(p []byte) (int, error)  { return len(p), nil }
func (scriptedInit) Close() error                 { return nil }
func (scriptedInit) CloseWrite() error            { return nil }

func TestAWatchPassesOnNoMalformedEvent(t *testing.T) {
	const begun = "{}\n{}\n" + `{"events":[{"change":"create","path":"a"},{"change":"lost"}]}` + "\n"
	for _, line := range []string{
		`{}`,
		`{"events":[{"change":"remove","path":"../up"}]}`,
		`{"events":[{"change":"remove","path":"/etc"}]}`,
		`{"events":[{"change":"start","path":"a"}]}`,
		`{"events":[{"change":"write","path":"` + strings.Repeat("a", guest.MaxWatchReplyBytes) + `"}]}`,
	} {
		client := Client{Connect: func(context.Context) (Conn, error) {
			return scriptedInit{answer: strings.NewReader(begun + line + "\n")}, nil
		}}
		batches := 0
		err := client.WatchFiles(t.Context(), guest.FileRequest{Transfer: guest.Watch}, func([]guest.FileEvent) error {
			batches++
			return nil
		})
		if err == nil || batches != 2 {
			t.Errorf("%.60s: %d batches, and %v", line, batches, err)
		}
	}
}
