package guestcalls

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/api/decode"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/guest/tree/tarball"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/util/byterange"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	maxListedEntries = 100_000
	maxListedBytes   = 16 << 20
	maxExcludeBytes  = 32 << 10
	maxUserBytes     = 256
)

func isText(value string, maxBytes int) bool {
	return len(value) <= maxBytes && !strings.Contains(value, "\x00") && utf8.ValidString(value)
}

func queryPath(c Call, name string) (string, error) {
	path := c.Request.URL.Query().Get(name)
	if path == "" || !isText(path, tree.MaxNameBytes) {
		return "", fault.Invalid.Errorf("%s must be a path in the MicroVM, of 1 to %d bytes of UTF-8, as in ?%[1]s=/tmp/notes.txt", name, tree.MaxNameBytes)
	}
	return path, nil
}

func queryMode(c Call) (uint32, error) {
	mode, err := strconv.ParseUint(cmp.Or(c.Request.URL.Query().Get("mode"), "0"), 8, 9)
	if err != nil {
		return 0, fault.Invalid.Errorf("mode must be permissions in octal, at most 0777")
	}
	return uint32(mode), nil
}

// queryExcludes takes the patterns as the lines of one parameter, since their order matters and a signer sorts repeated ones.
func queryExcludes(c Call) ([]string, error) {
	given := c.Request.URL.Query()["exclude"]
	if len(given) == 0 {
		return nil, nil
	}
	if len(given) > 1 || !isText(given[0], maxExcludeBytes) {
		return nil, fault.Invalid.Errorf("exclude must be given once, with a pattern on each line, and at most %d KiB of UTF-8", maxExcludeBytes>>10)
	}
	patterns := strings.FieldsFunc(given[0], func(r rune) bool { return r == '\n' || r == '\r' })
	if _, err := exclude.New(patterns); err != nil {
		return nil, fault.Invalid.Errorf("exclude: %v", err)
	}
	return patterns, nil
}

// fileRequest reads the path, and those options that a transfer has.
func fileRequest(c Call, transfer guest.Transfer) (guest.FileRequest, error) {
	request, query := guest.FileRequest{Transfer: transfer}, c.Request.URL.Query()
	is := func(transfers ...guest.Transfer) bool { return slices.Contains(transfers, transfer) }
	var err error
	request.Path, err = queryPath(c, "path")
	if err == nil && is(guest.Move) {
		request.To, err = queryPath(c, "to")
	}
	if err == nil && is(guest.WriteFile, guest.MakeDir) {
		request.Mode, err = queryMode(c)
	}
	if err == nil && is(guest.Remove, guest.Watch) {
		request.Recursive, err = decode.Flag(c.Request, "recursive")
	}
	if err == nil && is(guest.ReadTree, guest.WriteTree, guest.Watch) {
		request.Exclude, err = queryExcludes(c)
	}
	if err == nil && is(guest.WriteTree) {
		request.Delete, err = decode.Flag(c.Request, "delete")
		if request.Top = query.Get("top"); strings.Contains(request.Top, "/") || request.Top == ".." || !isText(request.Top, tree.MaxNameBytes) {
			err = fault.Invalid.Errorf("top must be the name of the archive's first entry, with no slash")
		}
	}
	if err == nil && is(guest.WriteFile, guest.WriteTree, guest.MakeDir) {
		if request.Owner = query.Get("user"); !isText(request.Owner, maxUserBytes) {
			err = fault.Invalid.Errorf("user must be a name or a number, perhaps with :GROUP, of at most %d bytes", maxUserBytes)
		}
	}
	return request, err
}

func guestFiles(c Call, transfer guest.Transfer) tree.Source {
	return func(sink tree.Sink) error {
		request, err := fileRequest(c, transfer)
		if err != nil {
			return err
		}
		return c.Guest.CallFiles(c.Request.Context(), request, tree.Limited(sink))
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

func listDirectory(w http.ResponseWriter, c Call) error {
	files, err := describeFiles(guestFiles(c, guest.ListDir))
	return replyIfDone(w, wire.Directory{Entries: files}, err)
}

func statFile(w http.ResponseWriter, c Call) error {
	return replyWithFile(w, guestFiles(c, guest.StatFile))
}

func makeDirectory(w http.ResponseWriter, c Call) error {
	return replyWithFile(w, guestFiles(c, guest.MakeDir))
}

func moveFile(w http.ResponseWriter, c Call) error {
	return replyWithFile(w, guestFiles(c, guest.Move))
}

func removeFile(w http.ResponseWriter, c Call) error {
	return replyIfDone(w, empty{}, guestFiles(c, guest.Remove)(func(tree.Entry, io.Reader) error { return errMalformedAnswer }))
}

func replyWithFile(w http.ResponseWriter, source tree.Source) error {
	files, err := describeFiles(source)
	if err != nil || len(files) != 1 {
		return cmp.Or(err, errMalformedAnswer)
	}
	return replyIfDone(w, files[0], nil)
}

func getFile(w http.ResponseWriter, c Call) error {
	if query := c.Request.URL.Query(); query.Has("offset") || query.Has("length") || byterange.Header(c.Request) != "" {
		return getFileRange(w, c)
	}
	return download(w, c, "application/octet-stream", func(body *downloadBody) error {
		return guestFiles(c, guest.ReadFile)(func(entry tree.Entry, content io.Reader) error { return tree.CopyContent(body, entry, content) })
	})
}

func getArchive(w http.ResponseWriter, c Call) error {
	return download(w, c, "application/x-tar", func(body *downloadBody) error { return tarball.Write(body, guestFiles(c, guest.ReadTree)) })
}

// download makes sure that the caller can tell a body that was cut short from a whole one.
func download(w http.ResponseWriter, c Call, mediaType string, write func(*downloadBody) error) error {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	takesTrailers := strings.Contains(c.Request.Header.Get("TE"), "trailers")
	if takesTrailers {
		w.Header().Set("Trailer", wire.ErrorTrailer)
	}
	body := &downloadBody{response: w, status: http.StatusOK}
	err := write(body)
	switch {
	case err == nil || !body.written:
		return err
	case takesTrailers:
		text, _ := json.Marshal(c.LateError(err)) // two strings cannot fail
		w.Header().Set(wire.ErrorTrailer, string(text))
	default:
		c.LateError(err)                                                    // for the log
		_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) // which breaks the connection
	}
	return nil
}

// downloadBody sends its status with its first byte, so that an earlier failure can still have its own.
type downloadBody struct {
	response http.ResponseWriter
	status   int
	written  bool
}

func (b *downloadBody) Write(p []byte) (int, error) {
	if !b.written {
		b.response.WriteHeader(b.status)
		b.written = true
	}
	return b.response.Write(p)
}

// putFile replaces the file only once its body has ended, and so has matched any signed hash.
func putFile(w http.ResponseWriter, c Call) error {
	request, err := fileRequest(c, guest.WriteFile)
	if err != nil {
		return err
	}
	if c.Request.ContentLength > tree.MaxBytes {
		return fault.Invalid.Errorf("A file may have at most %d GiB", tree.MaxBytes>>30)
	}
	return upload(w, c, request, func(sink tree.Sink) error {
		return sink(tree.Entry{Name: "file", Kind: tree.File, Mode: fs.FileMode(request.Mode), Size: -1, ModTime: time.Now()}, c.Request.Body)
	})
}

// putArchive unpacks as it reads, so a body whose hash was signed must be checked first.
func putArchive(w http.ResponseWriter, c Call) error {
	request, err := fileRequest(c, guest.WriteTree)
	if err != nil {
		return err
	}
	var body io.Reader = c.Request.Body
	if hash := cmp.Or(c.Request.Header.Get(sigv4.PayloadHeader), c.Request.URL.Query().Get(sigv4.PayloadHeader)); hash != "" && hash != sigv4.UnsignedPayload {
		whole, err := decode.Body(c.Request)
		if err != nil {
			return fmt.Errorf("%w (an archive of more than %d bytes must be sent as %s)", err, wire.MaxBodyBytes, sigv4.UnsignedPayload)
		}
		body = bytes.NewReader(whole)
	}
	if request.Delete {
		return upload(w, c, request, tarball.ReadWhole(body))
	}
	return upload(w, c, request, tarball.Read(body))
}

func upload(w http.ResponseWriter, c Call, request guest.FileRequest, source tree.Source) error {
	applied := wire.Upload{User: request.Owner, Delete: request.Delete}
	return replyIfDone(w, applied, c.Guest.SendFiles(c.Request.Context(), request, func(sink tree.Sink) error {
		err := source(sink)
		if errors.Is(err, runtime.ErrCut) {
			return err
		}
		return decode.BodyFault(err)
	}))
}
