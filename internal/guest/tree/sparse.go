package tree

import (
	"bytes"
	"io"
	"os"
)

// sparseWriter leaves a hole in a new file for each write that has only zeros.
type sparseWriter struct {
	file          *os.File
	size, written int64
}

func (w *sparseWriter) Write(p []byte) (n int, err error) {
	if n = len(p); len(bytes.TrimLeft(p, "\x00")) > 0 {
		n, err = w.file.WriteAt(p, w.size)
		w.written = w.size + int64(n)
	}
	w.size += int64(n)
	return n, err
}

// writeSparse fills a new file, so that one that was sparse at its source takes no more room here.
func writeSparse(file *os.File, entry Entry, content io.Reader) error {
	w := &sparseWriter{file: file}
	if err := CopyContent(w, entry, content); err != nil || w.written == w.size {
		return err
	}
	return file.Truncate(w.size)
}
