package client

import (
	"bytes"
	"crypto/sha256"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/guest/tree"
)

const (
	// recentAge allows for a server whose clock is behind.
	recentAge = 5 * time.Minute
	// maxHeldBytes is the most of a file that is kept in memory while it is compared.
	maxHeldBytes = 4 << 20
)

// stamp is what a copy keeps of an entry, but for its content.
type stamp struct {
	kind          tree.Kind
	mode          fs.FileMode
	size, modTime int64
	target        string
}

func stampOf(entry tree.Entry) stamp {
	if entry.Kind == tree.Symlink {
		return stamp{kind: entry.Kind, target: entry.Target}
	}
	return stamp{kind: entry.Kind, mode: entry.Mode, size: entry.Size, modTime: entry.ModTime.Round(time.Second).Unix()} // as tar rounds it
}

type input struct {
	stamp
	// sum is set for a recent file. Times are in seconds, so a command may change one and leave its stamp the same.
	sum []byte
}

// jobInputs remembers what was copied in at or below a job's outputs, so that only what the command changed comes back.
type jobInputs struct {
	outputs []string

	mu   sync.Mutex
	sent map[string]input
}

func newJobInputs(outputs []string) *jobInputs {
	in := &jobInputs{sent: map[string]input{}}
	for _, output := range outputs {
		in.outputs = append(in.outputs, outputName(output))
	}
	return in
}

// record notes the entries of an upload as they pass.
func (in *jobInputs) record(source tree.Source) tree.Source {
	return func(sink tree.Sink) error {
		return source(func(entry tree.Entry, content io.Reader) (err error) {
			if !slices.ContainsFunc(in.outputs, func(output string) bool { _, within := tree.Below(output, entry.Name); return within }) {
				return sink(entry, content)
			}
			sent := input{stamp: stampOf(entry)}
			if entry.Kind == tree.File && time.Since(entry.ModTime) < recentAge {
				sum := sha256.New()
				err = sink(entry, io.TeeReader(content, sum))
				sent.sum = sum.Sum(nil)
			} else {
				err = sink(entry, content)
			}
			in.mu.Lock()
			defer in.mu.Unlock()
			in.sent[entry.Name] = sent
			return err
		})
	}
}

// ifChanged gives an entry to the sink, unless it is as it was copied in.
func (in *jobInputs) ifChanged(entry tree.Entry, content io.Reader, sink tree.Sink) error {
	in.mu.Lock()
	sent := in.sent[entry.Name]
	in.mu.Unlock()
	switch {
	case sent.stamp != stampOf(entry):
		return sink(entry, content)
	case sent.sum == nil:
		return nil
	}
	var held io.ReadWriter = new(bytes.Buffer)
	if entry.Size > maxHeldBytes {
		spool, err := os.CreateTemp("", "sandpit-output-")
		if err != nil {
			return err
		}
		defer os.Remove(spool.Name())
		defer spool.Close()
		held = spool
	}
	sum := sha256.New()
	if err := tree.CopyContent(io.MultiWriter(held, sum), entry, content); err != nil || bytes.Equal(sum.Sum(nil), sent.sum) {
		return err
	}
	if spool, ok := held.(io.ReaderAt); ok {
		return sink(entry, io.NewSectionReader(spool, 0, entry.Size))
	}
	return sink(entry, held)
}
