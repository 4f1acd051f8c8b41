package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/guest/tree/tarball"
)

const copyBufferBytes = 128 << 10

// CopyOptions are for [MicroVM.UploadWith] and [MicroVM.DownloadWith].
type CopyOptions struct {
	// Exclude has patterns like the lines of a .dockerignore file, relative to the directory that is copied:
	// "build" is at its top, "**/*.log" is at any depth, and "!build/keep" is an exception to the patterns before it.
	// What they match is not copied, and is never deleted from the destination.
	Exclude []string
	// Delete removes from the directory's copy what the source does not have, once all of the source has arrived.
	Delete bool
	// User owns what an upload makes. It has the form of [Command.User], and is the app's if empty. A download ignores it.
	User string
	// Renamed, unless it is nil, is told of each local directory that a download has moved out of the way.
	Renamed func(from, to string)
}

func parseExcludes(patterns []string) (*exclude.List, error) {
	list, err := exclude.New(patterns)
	if err != nil {
		return nil, fmt.Errorf("%w; write what to exclude as in a .dockerignore file", err)
	}
	return list, nil
}

func joinExcludes(patterns []string) string { return filepath.ToSlash(strings.Join(patterns, "\n")) }

// Upload copies a file or a tree into the MicroVM, keeping modes, times, links and empty directories.
// The copies belong to the app's user. Each replaces what has its name, even a whole directory.
//
// As with cp, if guestPath is a directory or ends with a slash, the copy goes
// into it, and otherwise it is the copy's name. A localPath that ends with "/." means a directory's contents.
func (vm *MicroVM) Upload(ctx context.Context, localPath, guestPath string) error {
	return vm.UploadWith(ctx, localPath, guestPath, CopyOptions{})
}

// UploadWith is Upload with options.
func (vm *MicroVM) UploadWith(ctx context.Context, localPath, guestPath string, options CopyOptions) error {
	return vm.upload(ctx, localPath, guestPath, options, func(source tree.Source) tree.Source { return source })
}

// upload sends what through makes of the local tree.
func (vm *MicroVM) upload(ctx context.Context, localPath, guestPath string, options CopyOptions, through func(tree.Source) tree.Source) error {
	if _, err := parseExcludes(options.Exclude); err != nil {
		return err
	}
	if _, err := os.Lstat(localPath); err != nil {
		return err
	}
	existing, err := vm.Stat(ctx, guestPath)
	if err != nil && !errors.Is(err, ErrNoPath) {
		return err
	}
	dir, top := guestPath, tree.TopName(filepath.ToSlash(localPath))
	if !existing.IsDir() && !strings.HasSuffix(guestPath, "/") && !strings.HasSuffix(guestPath, "/.") {
		dir, top = path.Split(guestPath)
	}
	send := func(query url.Values) error {
		query.Set("user", options.User)
		return vm.put(ctx, fileQuery("/archive", cmp.Or(dir, "."), query), wire.Upload{User: options.User, Delete: options.Delete}, func(body io.Writer) error {
			excluded, _ := exclude.New(options.Exclude) // checked above; a first try may still be using its own
			buffered := bufio.NewWriterSize(body, copyBufferBytes)
			if err := tarball.Write(buffered, through(tree.WalkExcept(localPath, top, excluded))); err != nil {
				return err
			}
			return buffered.Flush()
		})
	}
	if len(options.Exclude) > 0 || options.Delete {
		err := send(url.Values{"top": {top}, "exclude": {joinExcludes(options.Exclude)}, "delete": {strconv.FormatBool(options.Delete)}})
		// The init needs the patterns only to keep from deleting what they match, and an old one deletes nothing.
		if options.Delete || !errors.Is(err, ErrOldInit) {
			return err
		}
	}
	return send(url.Values{})
}

// Download is the reverse of Upload, except that it deletes no directory that has anything in it. One whose name a file
// or a link takes is renamed beside itself, as NAME.replaced or NAME.replaced-2. [CopyOptions.Renamed] reports that.
//
// It does not trust the MicroVM: it writes and deletes only under the name that was asked for,
// never through a link, and makes no device and no set-id file. Symbolic links are kept
// as they are, and may point anywhere, so take care when you read what was copied.
func (vm *MicroVM) Download(ctx context.Context, guestPath, localPath string) error {
	return vm.DownloadWith(ctx, guestPath, localPath, CopyOptions{})
}

// DownloadWith is Download with options. With Delete, the MicroVM decides what is left in the copy,
// and a directory that is in the way is deleted.
func (vm *MicroVM) DownloadWith(ctx context.Context, guestPath, localPath string, options CopyOptions) error {
	if _, err := parseExcludes(options.Exclude); err != nil {
		return err
	}
	archive, err := vm.OpenArchive(ctx, guestPath, options.Exclude...)
	if err != nil {
		return err
	}
	defer archive.Close()
	return unpackAs(bufio.NewReaderSize(archive, copyBufferBytes), tree.TopName(guestPath), localPath, options)
}

// unpackAs unpacks top and its contents from an archive, and refuses any other entry.
func unpackAs(archive io.Reader, top, localPath string, options CopyOptions) error {
	excluded, err := parseExcludes(options.Exclude)
	if err != nil {
		return err
	}
	dir, name, err := placeOf(top, localPath)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	how := tree.Options{Top: name, Exclude: excluded, Retype: true, Delete: options.Delete}
	if !options.Delete {
		how.KeepAs = func(from, to string) {
			if options.Renamed != nil {
				options.Renamed(from, to)
			}
		}
	}
	return how.Unpack(dir, func(sink tree.Sink) error {
		return tarball.ReadWhole(archive)(func(entry tree.Entry, content io.Reader) error {
			below, within := tree.Below(top, entry.Name)
			// Only a directory has contents, and the destination is never replaced by something else.
			if !within || entry.Kind == tree.HardLink || entry.Name == "." && entry.Kind != tree.Directory {
				return fmt.Errorf("the MicroVM sent the %s %q, which was not asked for", entry.Kind, entry.Name)
			}
			entry.Name = path.Join(name, below)
			return sink(entry, content)
		})
	})
}

// placeOf returns the directory in which a copy goes, and its name there.
func placeOf(top, localPath string) (dir, name string, err error) {
	dir, name = filepath.Split(localPath)
	switch info, err := os.Lstat(localPath); {
	case localPath == "":
		return "", "", errors.New("no destination was named")
	case name == "", name == ".", err == nil && info.IsDir():
		return localPath, top, nil
	case err == nil && info.Mode().Type() == fs.ModeSymlink && name != top && leadsToPlace(localPath):
		return "", "", fmt.Errorf("%s is a link, and nothing is written through one; remove it or, to copy into the directory that it leads to, add a slash", localPath)
	default:
		return cmp.Or(dir, "."), name, nil
	}
}

// leadsToPlace reports whether a link is likely named for where it leads, as /tmp is on macOS and /dev/stdout everywhere.
// Such a link is not replaced. Nor is it followed, since an earlier copy may have made it.
func leadsToPlace(link string) bool {
	info, err := os.Stat(link)
	return err == nil && !info.Mode().IsRegular() || strings.HasPrefix(filepath.Clean(link), "/dev/")
}
