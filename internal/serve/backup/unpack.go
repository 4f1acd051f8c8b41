package backup

import (
	"archive/tar"
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sandpit/sandpit/internal/node"
)

// maxJSONBytes is far more than the records of any server.
const maxJSONBytes = 512 << 20

var (
	errNotBackup = errors.New("this is not an archive from `sandpit backup`\nIf it has been compressed or encrypted, undo that first, as in: zstd -dc FILE | sandpit restore -")
	errDamaged   = errors.New("the backup is damaged")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s\nUse another copy of it, or an earlier backup", errDamaged, fmt.Sprintf(format, args...))
}

// unpacker reads an archive, which it does not trust.
type unpacker struct {
	// root takes the files. If it is nil they are only checked.
	root *os.Root
	tar  *tar.Reader
	// seen holds the names of the members so far.
	seen map[string]bool

	summary Summary
	records map[node.RuntimeName]records
}

// unpack reads an archive into root, and fails if it is incomplete or has been changed.
func unpack(in io.Reader, root *os.Root) (*unpacker, error) {
	buffered, digest := bufio.NewReaderSize(in, bufferBytes), newDigest()
	u := &unpacker{root: root, tar: tar.NewReader(io.TeeReader(buffered, digest)), seen: map[string]bool{}, records: map[node.RuntimeName]records{}}
	if _, err := buffered.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if err := u.readHeader(); err != nil {
		return nil, err
	}
	switch err := u.readMembers(digest); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, damaged("it ends early, after %d bytes", digest.bytes)
	case errors.Is(err, tar.ErrHeader):
		return nil, damaged("it has a bad header near byte %d", digest.bytes)
	case err != nil:
		return nil, err
	}
	u.summary.Bytes = digest.bytes
	return u, nil
}

func (u *unpacker) readHeader() error {
	var h header
	member, err := u.tar.Next()
	if err != nil || member.Name != headerMember || u.readJSON(member, &h) != nil || h.Format < 1 {
		return errNotBackup
	}
	if h.Format > format {
		return fmt.Errorf("a newer sandpit wrote this backup, in format %d, and this one reads up to %d\nUpgrade sandpit", h.Format, format)
	}
	return nil
}

func (u *unpacker) readMembers(digest *digest) error {
	for {
		member, err := u.tar.Next()
		if err != nil {
			return err
		}
		if member.Name == checksumMember {
			return u.readEnd(digest.checksum())
		}
		if err := u.readMember(member); err != nil {
			return err
		}
		u.seen[member.Name] = true
	}
}

func (u *unpacker) readEnd(want string) error {
	got := make([]byte, checksumBytes)
	if _, err := io.ReadFull(u.tar, got); err != nil {
		return err
	}
	if string(got) != want {
		return damaged("its checksum does not match")
	}
	if _, err := u.tar.Next(); !errors.Is(err, io.EOF) {
		return damaged("it does not end properly after its checksum")
	}
	if !u.seen[summaryMember] || !u.seen[formatFile] {
		return damaged("it lacks %s or %s", summaryMember, formatFile)
	}
	return nil
}

func (u *unpacker) readMember(member *tar.Header) error {
	name := member.Name
	switch {
	case !fs.ValidPath(name) || u.seen[name]:
	case member.Typeflag == tar.TypeLink:
		if guestMembers.MatchString(name) && guestMembers.MatchString(member.Linkname) && u.seen[member.Linkname] {
			return u.link(member)
		}
	case member.Typeflag != tar.TypeReg || hasTarHoles(member):
	case name == summaryMember:
		return u.readJSON(member, &u.summary)
	case recordsMembers.MatchString(name):
		return u.readRecords(member)
	case privateMembers.MatchString(name):
		return u.readFile(name, 0o600)
	case guestMembers.MatchString(name): // a guest's process, which may be another user's, must read or execute some
		return u.readFile(name, fs.FileMode(member.Mode)&0o755|0o400)
	}
	return damaged("it holds %.200q, which `sandpit backup` would not have written", name)
}

// hasTarHoles finds a member that package tar would expand, to any size.
func hasTarHoles(member *tar.Header) bool {
	for key := range member.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return false
}

func (u *unpacker) readJSON(member *tar.Header, value any) error {
	if member.Size > maxJSONBytes {
		return damaged("%s is over %d MiB", member.Name, maxJSONBytes>>20)
	}
	data, err := io.ReadAll(u.tar)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return damaged("%s cannot be read: %v", member.Name, err)
	}
	return nil
}

func (u *unpacker) readRecords(member *tar.Header) error {
	var r records
	if err := u.readJSON(member, &r); err != nil {
		return err
	}
	if err := r.check(); err != nil {
		return damaged("in %s, %v", member.Name, err)
	}
	u.records[node.RuntimeName(path.Base(path.Dir(member.Name)))] = r
	return nil
}

func (u *unpacker) link(member *tar.Header) error {
	if u.root == nil {
		return nil
	}
	name := strings.TrimSuffix(member.Name, sparseSuffix)
	if err := u.root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	return u.root.Link(strings.TrimSuffix(member.Linkname, sparseSuffix), name)
}

func (u *unpacker) readFile(member string, mode fs.FileMode) error {
	if u.root == nil {
		return nil
	}
	name, sparse := strings.CutSuffix(member, sparseSuffix)
	if err := u.root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if sparse {
		err = u.readExtents(member, file)
	} else {
		_, err = io.Copy(file, u.tar)
	}
	return errors.Join(err, file.Chmod(mode), file.Close())
}

func (u *unpacker) readExtents(member string, file *os.File) error {
	var size int64
	if err := binary.Read(u.tar, binary.BigEndian, &size); err != nil {
		return err
	}
	if err := file.Truncate(size); err != nil {
		return damaged("%s cannot be %d bytes long: %v", member, size, err)
	}
	for end := int64(0); ; {
		var e extent
		err := binary.Read(u.tar, binary.BigEndian, &e)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if e.Offset < end || e.Length <= 0 || e.Length > size-e.Offset {
			return damaged("%s has a part that is out of place", member)
		}
		if _, err := io.CopyN(io.NewOffsetWriter(file, e.Offset), u.tar, e.Length); err != nil {
			return err
		}
		end = e.Offset + e.Length
	}
}
