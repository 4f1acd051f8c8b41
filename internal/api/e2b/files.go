package e2b

import (
	"cmp"
	"compress/gzip"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/util/byterange"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	metadataHeader = "X-Metadata-"
	// maxFileMetadataBytes is about what ext4 can keep for one file.
	maxFileMetadataBytes = 4000
	maxUploadFiles       = 10_000
)

func download(c *call) error {
	query := c.r.URL.Query()
	part, err := byterange.Parse(byterange.Header(c.r))
	isPart := err == nil // HTTP lets a server send the whole file instead
	if !isPart {
		part = guest.Range{Length: -1}
	}
	request, err := userFiles{c.vm, query.Get("username")}.complete(guest.FileRequest{Transfer: guest.ReadRange, Path: query.Get("path"), Range: part})
	if err != nil {
		return err
	}
	begun := false
	err = c.vm.CallFiles(c.ctx(), request, func(entry tree.Entry, content io.Reader) error {
		if begun || entry.Size < 0 {
			return &guest.Failure{Message: "the MicroVM's init sent a malformed file"}
		}
		header, status := c.w.Header(), http.StatusOK
		offset, length := part.Within(entry.Size)
		if isPart {
			header.Set("Content-Range", byterange.ContentRange(offset, length, entry.Size))
			if status = http.StatusPartialContent; length == 0 {
				return errorf(http.StatusRequestedRangeNotSatisfiable, "The range is beyond the file's %d bytes.", entry.Size)
			}
		}
		// The guest's content must not become a page at the API's origin.
		header.Set("Content-Type", "application/octet-stream")
		header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(request.Path)}))
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Content-Security-Policy", "sandbox")
		header.Set("Cache-Control", "private, no-store")
		header.Set("Accept-Ranges", "bytes")
		header.Set("Content-Length", strconv.FormatInt(length, 10))
		c.w.WriteHeader(status)
		begun = true
		_, err := io.CopyN(c.w, content, length)
		return err
	})
	switch {
	case !begun:
		return cmp.Or(err, error(errNoEntry))
	case err != nil:
		c.lateError = err
		panic(http.ErrAbortHandler) // only a broken connection can tell the client now
	}
	return nil
}

type writtenFile struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// uploader writes the files of one request.
type uploader struct {
	*call
	files    userFiles
	metadata map[string]string
	written  []writtenFile
}

func upload(c *call) (err error) {
	query := c.r.URL.Query()
	u := uploader{call: c, files: userFiles{c.vm, query.Get("username")}}
	if u.metadata, err = metadataOf(c.r.Header); err != nil {
		return err
	}
	body := io.Reader(c.r.Body)
	switch encoding := c.r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return errBody(err)
		}
	default:
		return fault.Invalid.Errorf("The Content-Encoding must be gzip or none, and is %.50q.", encoding)
	}
	switch contentType, parameters, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); contentType {
	case "multipart/form-data":
		err = u.writeParts(multipart.NewReader(body, parameters["boundary"]), query.Get("path"))
	case "application/octet-stream":
		err = u.write(query.Get("path"), body)
	default:
		err = fault.Invalid.Errorf("The Content-Type must be multipart/form-data or application/octet-stream, and is %.50q.", contentType)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, u.written)
}

func metadataOf(header http.Header) (map[string]string, error) {
	metadata, bytes := map[string]string{}, 0
	for name, values := range header {
		if key, found := strings.CutPrefix(name, metadataHeader); found {
			metadata[strings.ToLower(key)] = values[0]
			bytes += len(guest.AttributePrefix) + len(key) + len(values[0])
		}
	}
	if bytes > maxFileMetadataBytes {
		return nil, fault.Invalid.Errorf("A file's metadata may have at most %d bytes.", maxFileMetadataBytes)
	}
	return metadata, nil
}

func errBody(err error) error {
	return fault.Invalid.Errorf("The request body is malformed, or did not arrive whole: %.200v", err)
}

// writeParts takes each file's path from its part, unless the request has one.
func (u *uploader) writeParts(parts *multipart.Reader, onlyPath string) error {
	for {
		part, err := parts.NextPart()
		switch {
		case err == io.EOF && len(u.written) == 0:
			return fault.Invalid.Errorf("The form has no part named file.")
		case err == io.EOF:
			return nil
		case err != nil:
			return errBody(err)
		case part.FormName() != "file":
			continue
		case onlyPath != "" && len(u.written) > 0:
			return fault.Invalid.Errorf("The request has one path and several files. Leave out the path, and give each file's as its name.")
		case len(u.written) == maxUploadFiles:
			return fault.Invalid.Errorf("A request may have at most %d files, and those have been written. Send the rest in another.", maxUploadFiles)
		}
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FileName would drop the directories
		if err := u.write(cmp.Or(onlyPath, parameters["filename"]), part); err != nil {
			return err
		}
	}
}

func (u *uploader) write(name string, content io.Reader) error {
	if name == "" {
		return fault.Invalid.Errorf("The file has no path. Give one in the query, or as the part's filename.")
	}
	request, err := u.files.complete(guest.FileRequest{Transfer: guest.WriteFile, Path: name, Attributes: u.metadata})
	if err != nil {
		return err
	}
	err = u.vm.SendFiles(u.ctx(), request, func(sink tree.Sink) error {
		return sink(tree.Entry{Name: "file", Kind: tree.File, Size: -1}, bodyReader{content})
	})
	if err != nil {
		return err
	}
	found, err := u.files.stat(u.ctx(), name)
	u.written = append(u.written, writtenFile{found.Entry.Name, found.Entry.Path, "file", found.Entry.Metadata})
	return err
}

// bodyReader blames the client for what cannot be read.
type bodyReader struct{ io.Reader }

func (b bodyReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = errBody(err)
	}
	return n, err
}
