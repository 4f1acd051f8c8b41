package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/guest/tree/tarball"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	maxListedEntries = 100_000
	maxListedBytes   = 16 << 20
)

func guestPath(c call) (string, error) {
	path := c.request.URL.Query().Get("path")
	if path == "" || len(path) > tree.MaxNameBytes || strings.Contains(path, "\x00") || !utf8.ValidString(path) {
		return "", fault.Invalid.Errorf("path must be one in the MicroVM, of 1 to %d bytes of UTF-8, as in ?path=/tmp/notes.txt", tree.MaxNameBytes)
	}
	return path, nil
}

func guestFiles(c call, vm *engine.MicroVM, transfer guest.Transfer) tree.Source {
	return func(sink tree.Sink) error {
		path, err := guestPath(c)
		if err != nil {
			return err
		}
		return vm.ReadFiles(c.request.Context(), transfer, path, tree.Limited(sink))
	}
}

func describeFiles(source tree.Source) ([]wire.File, error) {
	files, size := []wire.File{}, 0
	err := source(func(e tree.Entry, _ io.Reader) error {
		size += len(e.Name) + len(e.Target) + len(e.Kind)
		if size > maxListedBytes || len(files) == maxListedEntries {
			return fault.Invalid.Errorf("The directory has more than %d entries, or %d MiB of names. List it with exec.", maxListedEntries, maxListedBytes>>20)
		}
		if year := e.ModTime.UTC().Year(); year < 0 || year > 9999 { // JSON has no form for it
			e.ModTime = time.Time{}
		}
		files = append(files, wire.File{
			Name: e.Name, Type: string(e.Kind), Size: e.Size, Mode: fmt.Sprintf("%04o", e.Mode), ModifiedAt: e.ModTime.UTC(), Target: e.Target,
		})
		return nil
	})
	return files, err
}

func listDirectory(w http.ResponseWriter, c call, vm *engine.MicroVM) error {
	files, err := describeFiles(guestFiles(c, vm, guest.ListDir))
	return replyIfDone(w, wire.Directory{Entries: files}, err)
}

func statFile(w http.ResponseWriter, c call, vm *engine.MicroVM) error {
	files, err := describeFiles(guestFiles(c, vm, guest.StatFile))
	if err != nil || len(files) != 1 {
		return cmp.Or(err, errors.New("the MicroVM's init did not describe one file"))
	}
	return replyIfDone(w, files[0], nil)
}

func getFile(w http.ResponseWriter, c call, vm *engine.MicroVM) error {
	return download(w, c, vm, "application/octet-stream", func(body io.Writer) error {
		return guestFiles(c, vm, guest.ReadFile)(func(entry tree.Entry, content io.Reader) error { return tree.CopyContent(body, entry, content) })
	})
}

func getArchive(w http.ResponseWriter, c call, vm *engine.MicroVM) error {
	return download(w, c, vm, "application/x-tar", func(body io.Writer) error { return tarball.Write(body, guestFiles(c, vm, guest.ReadTree)) })
}

// download makes sure that the caller can tell a body that was cut short from a whole one.
func download(w http.ResponseWriter, c call, vm *engine.MicroVM, mediaType string, write func(io.Writer) error) error {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	takesTrailers := strings.Contains(c.request.Header.Get("TE"), "trailers")
	if takesTrailers {
		w.Header().Set("Trailer", wire.ErrorTrailer)
	}
	body := &watchedWriter{Writer: w}
	err := write(body)
	switch {
	case err == nil || !body.written:
		return err
	case takesTrailers:
		text, _ := json.Marshal(lateError(c, vm, err)) // two strings cannot fail
		w.Header().Set(wire.ErrorTrailer, string(text))
	default:
		lateError(c, vm, err)                                               // for the log
		_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) // which breaks the connection
	}
	return nil
}

type watchedWriter struct {
	io.Writer
	written bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.written = true
	return w.Writer.Write(p)
}

// putFile replaces the file only once its body has ended, and so has matched any signed hash.
func putFile(w http.ResponseWriter, c call, vm *engine.MicroVM) error {
	mode, err := strconv.ParseUint(cmp.Or(c.request.URL.Query().Get("mode"), "0"), 8, 9)
	if err != nil {
		return fault.Invalid.Errorf("mode must be permissions in octal, at most 0777")
	}
	if c.request.ContentLength > tree.MaxBytes {
		return fault.Invalid.Errorf("A file may have at most %d GiB", tree.MaxBytes>>30)
	}
	return upload(w, c, vm, guest.WriteFile, func(sink tree.Sink) error {
		return sink(tree.Entry{Name: "file", Kind: tree.File, Mode: fs.FileMode(mode), Size: -1, ModTime: time.Now()}, c.request.Body)
	})
}

// putArchive unpacks as it reads, so a body whose hash was signed must be checked first.
func putArchive(w http.ResponseWriter, c call, vm *engine.MicroVM) error {
	var body io.Reader = c.request.Body
	if hash := cmp.Or(c.request.Header.Get(sigv4.PayloadHeader), c.request.URL.Query().Get(sigv4.PayloadHeader)); hash != "" && hash != sigv4.UnsignedPayload {
		whole, err := wholeBody(c)
		if err != nil {
			return fmt.Errorf("%w (an archive of more than %d bytes must be sent as %s)", err, model.MaxBodyBytes, sigv4.UnsignedPayload)
		}
		body = bytes.NewReader(whole)
	}
	return upload(w, c, vm, guest.WriteTree, tarball.Read(body))
}

func upload(w http.ResponseWriter, c call, vm *engine.MicroVM, transfer guest.Transfer, source tree.Source) error {
	path, err := guestPath(c)
	if err != nil {
		return err
	}
	return replyIfDone(w, empty{}, vm.WriteFiles(c.request.Context(), transfer, path, func(sink tree.Sink) error {
		err := source(sink)
		if errors.Is(err, runtime.ErrCut) {
			return err
		}
		return bodyFault(err)
	}))
}
