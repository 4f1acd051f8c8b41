package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/util/textfile"
)

var (
	yamlExtensions   = []string{".yml", ".yaml"}
	jsonExtensions   = []string{".json", ".tfstate"}
	scriptExtensions = []string{".js", ".mjs", ".cjs", ".ts"}
)

// fileReader is the only reader of files, so that all get the same limits and encodings, and all are in Service.Inputs.
type fileReader struct {
	report *report
	base   string // messages name files relative to this
	inputs []string
}

// addInput records that the result depends on path, whether or not the file exists.
func (f *fileReader) addInput(path string) {
	if !slices.Contains(f.inputs, path) {
		f.inputs = append(f.inputs, path)
	}
}

func (f *fileReader) shortName(path string) string {
	if name, err := filepath.Rel(f.base, path); err == nil {
		return name
	}
	return path
}

// text returns a file's text as a string node. It returns null for a missing
// file, and reports one that cannot be read.
func (f *fileReader) text(path string) *node {
	f.addInput(path)
	at := position{file: f.shortName(path)}
	data, err := readLimited(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nullNode
	}
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		f.report.add(fatal, at, "", "cannot be read: %v", err)
		return unknownNode
	}
	text, badLine := decodeText(data)
	if badLine > 0 {
		at.line = badLine
		f.report.add(fatal, at, "", "this is not UTF-8 text; save the file as UTF-8")
		return unknownNode
	}
	return stringNode(text, at)
}

// document is like text, but parses YAML and JSON files.
func (f *fileReader) document(path string) *node {
	content := f.text(path)
	switch {
	case content.kind != stringKind:
		return content
	case hasExtension(path, yamlExtensions):
		return parseYAML(f.report, content.at.file, content.text)
	case hasExtension(path, jsonExtensions):
		return parseJSON(f.report, content.at.file, content.text)
	default:
		return content
	}
}

func hasExtension(path string, extensions []string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
}

func readLimited(path string) ([]byte, error) {
	// Opening a pipe would wait for a writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return readWithinLimit(file)
}

func readWithinLimit(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", maxFileBytes>>20)
	}
	return data, err
}

var lineEndings = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// decodeText returns data as UTF-8 with "\n" line endings. For a file in an unsupported encoding,
// badLine is the first line that has an invalid byte or a NUL.
func decodeText(data []byte) (text string, badLine int) {
	text = lineEndings.Replace(string(textfile.Decode(data)))
	return text, findLine(text, func(line string) bool { return !utf8.ValidString(line) || strings.Contains(line, "\x00") })
}

// absolute returns path, taken from dir if it is relative.
func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
