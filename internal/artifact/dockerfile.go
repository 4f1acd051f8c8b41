package artifact

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/util/textfile"
)

// maxDockerfileBytes is the size of the largest Dockerfile that is built.
const maxDockerfileBytes = 1 << 20

// SetDockerfile makes text the artifact's Dockerfile, and changes nothing on disk.
func (f *Files) SetDockerfile(text []byte) {
	f.Dockerfile = text
	entry := Entry{Path: Dockerfile, Mode: 0o644, Size: int64(len(text))}
	if i, found := slices.BinarySearchFunc(f.Entries, entry, byPath); found {
		f.Entries[i] = entry
	} else {
		f.Entries = slices.Insert(f.Entries, i, entry)
	}
}

func byPath(a, b Entry) int { return strings.Compare(a.Path, b.Path) }

// useDockerfile makes the file at path the artifact's Dockerfile.
func (f *Files) useDockerfile(path string) error {
	text, err := ReadDockerfile(os.Open(path))
	if err == nil {
		f.SetDockerfile(text)
	}
	return err
}

// ReadDockerfile takes the results of opening a Dockerfile, and returns its text with Unix line ends.
func ReadDockerfile(file io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, fmt.Errorf("reading the Dockerfile: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxDockerfileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading the Dockerfile: %w", err)
	}
	if len(text) > maxDockerfileBytes {
		return nil, errors.New("the Dockerfile is larger than 1 MiB\nMove its heredocs into files and COPY them")
	}
	if bytes.IndexByte(text, 0) >= 0 { // Docker cannot read UTF-16, and a zip for AWS may hold the file unchanged
		return nil, errors.New("the Dockerfile is not UTF-8 text; it may be UTF-16\nSave it as UTF-8")
	}
	// BuildKit would keep the carriage returns of a heredoc, where they break scripts.
	return []byte(strings.ReplaceAll(string(textfile.Decode(text)), "\r\n", "\n")), nil
}
