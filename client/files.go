package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
)

// FileInfo describes a file, a directory or a link in a MicroVM. Its names are the guest's, and may hold anything.
type FileInfo struct {
	Name string
	Size int64
	// Mode has the type and the permissions. A device, a socket or a pipe is [fs.ModeIrregular].
	Mode    fs.FileMode
	ModTime time.Time
	// Target is the target of a symbolic link.
	Target string
}

// IsDir reports whether it is a directory.
func (f FileInfo) IsDir() bool { return f.Mode.IsDir() }

var fileTypes = map[string]fs.FileMode{"directory": fs.ModeDir, "symlink": fs.ModeSymlink, "other": fs.ModeIrregular}

func fileInfoOf(file wire.File) FileInfo {
	permissions, _ := strconv.ParseUint(file.Mode, 8, 9) // the server has written it
	return FileInfo{file.Name, file.Size, fileTypes[file.Type] | fs.FileMode(permissions), file.ModifiedAt, file.Target}
}

// FileOptions are for what a call makes.
type FileOptions struct {
	// Mode has the permissions. With 0 a new file gets 0644, a new directory 0755, and an old file keeps its own.
	Mode fs.FileMode
	// User owns it, and the parents that are made for it. It has the form of [Command.User].
	// If it is empty, new files belong to the app's user, and an old file keeps its owner.
	User string
}

func (o FileOptions) query() url.Values {
	return url.Values{"mode": {fmt.Sprintf("%04o", o.Mode.Perm())}, "user": {o.User}}
}

var errOldServer = errors.New("the server is an earlier sandpit, and has ignored an option; upgrade it")

func filePath(route, path string) string {
	return fileQuery(route, path, url.Values{})
}

// fileQuery leaves out the parameters that are empty.
func fileQuery(route, path string, query url.Values) string {
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	query.Set("path", path)
	return route + "?" + query.Encode()
}

// OpenFile streams a file's content, following links. Here as in all of these
// calls, a relative path starts from the app's working directory.
func (vm *MicroVM) OpenFile(ctx context.Context, path string) (io.ReadCloser, error) {
	return vm.openBody(ctx, "/file", path)
}

// OpenFileRange is OpenFile for at most length bytes from an offset, and also returns the whole file's size.
// A negative offset counts back from the end, and a negative length means all the rest. Past the end there is nothing to read.
func (vm *MicroVM) OpenFileRange(ctx context.Context, path string, offset, length int64) (content io.ReadCloser, size int64, err error) {
	query := url.Values{"offset": {strconv.FormatInt(offset, 10)}}
	if length >= 0 {
		query.Set("length", strconv.FormatInt(length, 10))
	}
	response, err := vm.streamInside(ctx, http.MethodGet, fileQuery("/file", path, query), caller.Payload{})
	if err != nil {
		return nil, 0, err
	}
	if size, err = strconv.ParseInt(response.Header.Get(wire.FileSizeHeader), 10, 64); err != nil {
		response.Body.Close()
		return nil, 0, errOldServer
	}
	return checkedBody{ctx, response}, size, nil
}

// WriteFile makes a file and its parents, or replaces the file or link that is
// there once all the content has arrived. A mode of 0 keeps an old file's, and gives a new one 0644.
func (vm *MicroVM) WriteFile(ctx context.Context, path string, content io.Reader, mode fs.FileMode) error {
	return vm.WriteFileWith(ctx, path, content, FileOptions{Mode: mode})
}

// WriteFileWith is WriteFile with options.
func (vm *MicroVM) WriteFileWith(ctx context.Context, path string, content io.Reader, options FileOptions) error {
	return vm.put(ctx, fileQuery("/file", path, options.query()), wire.Upload{User: options.User}, func(body io.Writer) error {
		_, err := io.Copy(body, content)
		return err
	})
}

// MakeDir makes a directory and its parents. It succeeds, and changes nothing, if the directory exists.
func (vm *MicroVM) MakeDir(ctx context.Context, path string, options FileOptions) error {
	return vm.callInside(ctx, http.MethodPut, fileQuery("/directory", path, options.query()), nil, nil)
}

// Move gives a file, a link or a directory a new path, and makes the parents of that.
// A file or a link replaces a file or a link that is there. Nothing else is replaced.
func (vm *MicroVM) Move(ctx context.Context, from, to string) error {
	return vm.callInside(ctx, http.MethodPost, fileQuery("/move", from, url.Values{"to": {to}}), nil, nil)
}

// Remove removes a file, a link or an empty directory.
func (vm *MicroVM) Remove(ctx context.Context, path string) error {
	return vm.callInside(ctx, http.MethodDelete, filePath("/file", path), nil, nil)
}

// RemoveAll removes a path and all that is below it, and follows no link there. It succeeds if the path does not exist.
func (vm *MicroVM) RemoveAll(ctx context.Context, path string) error {
	err := vm.callInside(ctx, http.MethodDelete, fileQuery("/file", path, url.Values{"recursive": {"true"}}), nil, nil)
	if errors.Is(err, ErrNoPath) {
		return nil
	}
	return err
}

// Stat describes a file or directory, following links.
func (vm *MicroVM) Stat(ctx context.Context, path string) (FileInfo, error) {
	var file wire.File
	err := vm.callInside(ctx, http.MethodGet, filePath("/stat", path), nil, &file)
	return fileInfoOf(file), err
}

// ListFiles describes the entries of a directory, sorted by name. Given a file, it describes that file.
func (vm *MicroVM) ListFiles(ctx context.Context, path string) ([]FileInfo, error) {
	var directory wire.Directory
	if err := vm.callInside(ctx, http.MethodGet, filePath("/directory", path), nil, &directory); err != nil {
		return nil, err
	}
	files := make([]FileInfo, len(directory.Entries))
	for i, file := range directory.Entries {
		files[i] = fileInfoOf(file)
	}
	return files, nil
}

// put streams what write writes. If that fails, the request is broken off.
func (vm *MicroVM) put(ctx context.Context, path string, options wire.Upload, write func(io.Writer) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		err := write(writer)
		if err != nil && err != io.ErrClosedPipe { // after ErrClosedPipe, the reply has the reason
			cancel(err)
		}
		writer.CloseWithError(err)
	}()
	var applied wire.Upload
	err := vm.sendInside(ctx, http.MethodPut, path, caller.Payload{Body: reader}, &applied)
	if err == nil && applied != options {
		return errOldServer
	}
	return err
}

func (vm *MicroVM) openBody(ctx context.Context, route, path string) (io.ReadCloser, error) {
	return vm.openQuery(ctx, route, path, url.Values{})
}

func (vm *MicroVM) openQuery(ctx context.Context, route, path string, query url.Values) (io.ReadCloser, error) {
	response, err := vm.streamInside(ctx, http.MethodGet, fileQuery(route, path, query), caller.Payload{})
	if err != nil {
		return nil, err
	}
	return checkedBody{ctx, response}, nil
}

// checkedBody ends with the server's error, if it sent one after the content.
type checkedBody struct {
	ctx      context.Context
	response *http.Response
}

func (b checkedBody) Read(p []byte) (int, error) {
	n, err := b.response.Body.Read(p)
	if err != nil && err != io.EOF {
		return n, brokenOff(b.ctx, "the connection to the server was lost during the transfer: %w", err)
	}
	if text := b.response.Trailer.Get(wire.ErrorTrailer); err == io.EOF && text != "" {
		late := wire.Error{Message: text}
		_ = json.Unmarshal([]byte(text), &late) // it is an error either way
		return n, withSentinel(caller.NewRefusal(late.Name, late.Message))
	}
	return n, err
}

func (b checkedBody) Close() error { return b.response.Body.Close() }
