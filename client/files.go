package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
)

// ErrOldInit is a call or an option that the MicroVM lacks, since an earlier sandpit built its image. Nothing was done.
var ErrOldInit = errors.New("the MicroVM's init is too old for this call")

func init() { sentinels[wire.OldInit] = []error{ErrOldInit} }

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

func (vm *MicroVM) filePath(route, path string) string {
	return vm.path(route + "?" + url.Values{"path": {path}}.Encode())
}

// OpenFile streams a file's content, following links. Here as in all of these
// calls, a relative path starts from the app's working directory.
func (vm *MicroVM) OpenFile(ctx context.Context, path string) (io.ReadCloser, error) {
	return vm.openBody(ctx, "/file", path)
}

// WriteFile makes a file and its parents, or replaces the file or link that is
// there once all the content has arrived. A mode of 0 keeps an old file's, and gives a new one 0644.
func (vm *MicroVM) WriteFile(ctx context.Context, path string, content io.Reader, mode fs.FileMode) error {
	return vm.put(ctx, vm.filePath("/file", path)+fmt.Sprintf("&mode=%04o", mode.Perm()), func(body io.Writer) error {
		_, err := io.Copy(body, content)
		return err
	})
}

// Stat describes a file or directory, following links.
func (vm *MicroVM) Stat(ctx context.Context, path string) (FileInfo, error) {
	var file wire.File
	err := vm.client.call(ctx, http.MethodGet, vm.filePath("/stat", path), nil, &file)
	return fileInfoOf(file), err
}

// ListFiles describes the entries of a directory, sorted by name. Given a file, it describes that file.
func (vm *MicroVM) ListFiles(ctx context.Context, path string) ([]FileInfo, error) {
	var directory wire.Directory
	if err := vm.client.call(ctx, http.MethodGet, vm.filePath("/directory", path), nil, &directory); err != nil {
		return nil, err
	}
	files := make([]FileInfo, len(directory.Entries))
	for i, file := range directory.Entries {
		files[i] = fileInfoOf(file)
	}
	return files, nil
}

// put streams what write writes. If that fails, the request is broken off.
func (vm *MicroVM) put(ctx context.Context, path string, write func(io.Writer) error) error {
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
	return vm.client.send(ctx, http.MethodPut, path, caller.Payload{Body: reader}, nil)
}

func (vm *MicroVM) openBody(ctx context.Context, route, path string) (io.ReadCloser, error) {
	response, err := vm.client.stream(ctx, http.MethodGet, vm.filePath(route, path), caller.Payload{})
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
		return n, cmp.Or(context.Cause(b.ctx), fmt.Errorf("the connection to the server was lost during the transfer: %w", err))
	}
	if text := b.response.Trailer.Get(wire.ErrorTrailer); err == io.EOF && text != "" {
		late := wire.Error{Message: text}
		_ = json.Unmarshal([]byte(text), &late) // it is an error either way
		return n, withSentinel(caller.NewRefusal(late.Name, late.Message))
	}
	return n, err
}

func (b checkedBody) Close() error { return b.response.Body.Close() }
