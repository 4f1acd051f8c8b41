package e2b

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// maxListingBytes bounds the memory of one listing, of about 100,000 entries.
const maxListingBytes, entryBytes = 32 << 20, 256

var fileTypes = map[tree.Kind]string{tree.File: "FILE_TYPE_FILE", tree.Directory: "FILE_TYPE_DIRECTORY", tree.Symlink: "FILE_TYPE_SYMLINK"}

type entryInfo struct {
	Name          string            `json:"name"`
	Path          string            `json:"path"`
	Type          string            `json:"type,omitempty"`
	Size          int64             `json:"size,string"`
	Mode          fs.FileMode       `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

func infoOf(entry tree.Entry) entryInfo {
	details := cmp.Or(entry.Details, &guest.FileDetails{})
	modified := details.ModifiedAt.UTC()
	if modified.Year() < 1 || modified.Year() > 9999 { // which JSON's timestamps cannot hold
		modified = time.Time{}
	}
	return entryInfo{
		Name: path.Base(entry.Name), Path: entry.Name, Type: fileTypes[entry.Kind], Size: entry.Size, Mode: entry.Mode.Perm(),
		Permissions: details.Mode.String(), Owner: details.Owner, Group: details.Group, ModifiedTime: modified,
		SymlinkTarget: entry.Target, IsSymlink: details.Mode.Type() == fs.ModeSymlink, Metadata: details.Attributes,
	}
}

// cost is roughly the memory that it takes.
func (e entryInfo) cost() int {
	bytes := entryBytes + len(e.Path) + len(e.SymlinkTarget) + len(e.Owner) + len(e.Group)
	for key, value := range e.Metadata {
		bytes += entryBytes + len(key) + len(value)
	}
	return bytes
}

// userFiles makes file calls in a MicroVM, as one of its users.
type userFiles struct {
	vm   *engine.Handle
	user string
}

func (c *call) files() userFiles { return userFiles{c.vm, c.user()} }

func (f userFiles) complete(request guest.FileRequest) (guest.FileRequest, error) {
	request.FromHome, request.Owner = true, f.user
	if max(len(request.Path), len(request.To), len(f.user)) > tree.MaxNameBytes || strings.Contains(request.Path+request.To, "\x00") {
		return request, fault.Invalid.Errorf("A path may have at most %d bytes, and no NUL character.", tree.MaxNameBytes)
	}
	return request, nil
}

// call returns the entries that the guest answers with.
func (f userFiles) call(ctx context.Context, request guest.FileRequest) ([]entryInfo, error) {
	request, err := f.complete(request)
	if err != nil {
		return nil, err
	}
	entries, bytes := []entryInfo{}, 0
	err = f.vm.CallFiles(ctx, request, func(entry tree.Entry, _ io.Reader) error {
		info := infoOf(entry)
		if entries, bytes = append(entries, info), bytes+info.cost(); bytes > maxListingBytes {
			return errorf(http.StatusBadRequest, "The listing has more than %d entries, which is the limit for their size. List fewer levels, or use `find`.", len(entries)-1)
		}
		return nil
	})
	return entries, err
}

type entryReply struct {
	Entry entryInfo `json:"entry"`
}

// callForOne fails with ifNone if the guest describes nothing.
func (f userFiles) callForOne(ctx context.Context, request guest.FileRequest, ifNone error) (entryReply, error) {
	entries, err := f.call(ctx, request)
	if err != nil || len(entries) == 0 {
		return entryReply{}, cmp.Or(err, ifNone)
	}
	return entryReply{entries[0]}, nil
}

var errNoEntry = &guest.Failure{Message: "the MicroVM's init described no file"}

func (f userFiles) stat(ctx context.Context, path string) (entryReply, error) {
	return f.callForOne(ctx, guest.FileRequest{Transfer: guest.StatFile, Path: path}, errNoEntry)
}

type pathRequest struct {
	Path string `json:"path"`
}

func statFile(c *call, in pathRequest) (entryReply, error) { return c.files().stat(c.ctx(), in.Path) }

type listRequest struct {
	pathRequest
	Depth uint16 `json:"depth"`
}

type listReply struct {
	Entries []entryInfo `json:"entries"`
}

func listDir(c *call, in listRequest) (listReply, error) {
	entries, err := c.files().call(c.ctx(), guest.FileRequest{Transfer: guest.ListDir, Path: in.Path, Depth: int(in.Depth)})
	return listReply{entries}, err
}

func makeDir(c *call, in pathRequest) (entryReply, error) {
	exists := fault.Conflict.Errorf("The directory %.300q already exists.", in.Path)
	return c.files().callForOne(c.ctx(), guest.FileRequest{Transfer: guest.MakeDir, Path: in.Path}, exists)
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func moveFile(c *call, in moveRequest) (entryReply, error) {
	if in.Source == "" || in.Destination == "" {
		return entryReply{}, fault.Invalid.Errorf("A move needs a source and a destination.")
	}
	return c.files().callForOne(c.ctx(), guest.FileRequest{Transfer: guest.Move, Path: in.Source, To: in.Destination}, errNoEntry)
}

func removeFile(c *call, in pathRequest) (empty, error) {
	if in.Path == "" { // more likely an unset variable than a wish to delete the working directory
		return empty{}, fault.Invalid.Errorf("The path is empty. Name what is to be removed.")
	}
	_, err := c.files().call(c.ctx(), guest.FileRequest{Transfer: guest.Remove, Path: in.Path})
	return empty{}, err
}
