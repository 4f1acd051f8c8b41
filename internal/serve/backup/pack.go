package backup

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const bufferBytes = 1 << 20

// sparseSuffix marks a member that holds a file without its holes, which Go's tar cannot write.
// It holds the file's size, and then each extent followed by its bytes. Numbers are big-endian.
const sparseSuffix = ".sparse"

type extent struct{ Offset, Length int64 }

// fileID tells files apart only for as long as both exist.
type fileID struct{ device, inode uint64 }

// digest hashes and counts an archive's bytes.
type digest struct {
	hash  hash.Hash
	bytes int64
}

func newDigest() *digest { return &digest{hash: sha256.New()} }

func (d *digest) Write(p []byte) (int, error) {
	d.bytes += int64(len(p))
	return d.hash.Write(p)
}

const checksumBytes = 2 * sha256.Size

func (d *digest) checksum() string { return hex.EncodeToString(d.hash.Sum(nil)) }

// packer writes an archive. Its methods return read errors, after which the archive is still valid. The first write error is
// kept in err.
type packer struct {
	out    *bufio.Writer
	tar    *tar.Writer
	digest *digest
	buffer []byte
	// packed holds the member name of each file that a later file may be a hard link to.
	packed map[fileID]string
	// pinned are temporary files in packed. They are held open, so that no other file gets their inode.
	pinned []*os.File
	err    error
}

// pinBytes is the least size of a temporary file that is worth pinning, such as a layer that running forks share.
const pinBytes = 16 << 20

// forgetFiles comes before any file that has been added may go.
func (p *packer) forgetFiles() {
	for _, file := range p.pinned {
		file.Close()
	}
	p.pinned = nil
	clear(p.packed)
}

func newPacker(out io.Writer) *packer {
	p := &packer{out: bufio.NewWriterSize(out, bufferBytes), digest: newDigest(), buffer: make([]byte, bufferBytes), packed: map[fileID]string{}}
	p.tar = tar.NewWriter(io.MultiWriter(p.out, p.digest))
	return p
}

func (p *packer) begin(header tar.Header) {
	if p.err == nil {
		p.err = p.tar.WriteHeader(&header)
	}
}

func (p *packer) write(data []byte) {
	if p.err == nil {
		_, p.err = p.tar.Write(data)
	}
}

func (p *packer) addBytes(name string, data []byte) {
	p.begin(tar.Header{Name: name, Mode: 0o600, Size: int64(len(data)), ModTime: time.Now().Truncate(time.Second)})
	p.write(data)
}

func (p *packer) addJSON(name string, value any) {
	if p.err != nil {
		return
	}
	var data []byte
	data, p.err = json.Marshal(value)
	p.addBytes(name, data)
}

// addTree adds the files under dir, and fails if there are none. The packer finds hard links by inode, so the files must
// outlive it unless temporary is set.
func (p *packer) addTree(name, dir string, temporary bool) error {
	files, err := filesUnder(dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := p.addFile(path.Join(name, file), filepath.Join(dir, file), temporary); err != nil {
			return err
		}
	}
	return nil
}

// filesUnder returns paths relative to dir. It fails if there are none.
func filesUnder(dir string) (files []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
			return err
		case !entry.Type().IsRegular() || !fs.ValidPath(name) || strings.Contains(name, "\n"):
			return fmt.Errorf("%q is not a file that sandpit made", name)
		}
		files = append(files, name)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", dir, err)
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s is empty", dir)
	}
	return files, nil
}

func (p *packer) addFile(name, source string, temporary bool) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() {
		if !slices.Contains(p.pinned, file) {
			file.Close()
		}
	}()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if first, found := p.packed[idOf(info)]; found {
		if strings.HasSuffix(first, sparseSuffix) {
			header.Name += sparseSuffix
		}
		header.Typeflag, header.Linkname = tar.TypeLink, first
		p.begin(header)
		return nil
	}

	extents, err := extentsOf(file)
	if err != nil {
		return err
	}
	for _, e := range extents {
		header.Size += e.Length
	}
	sparse := header.Size < info.Size() || strings.HasSuffix(name, sparseSuffix)
	if sparse {
		header.Name += sparseSuffix
		header.Size += int64(binary.Size(info.Size()) + binary.Size(extents))
	}
	p.begin(header)
	if sparse {
		p.writeNumber(info.Size())
	}
	for _, e := range extents {
		if sparse {
			p.writeNumber(e.Offset)
			p.writeNumber(e.Length)
		}
		err = p.writeExtent(file, e, err)
	}
	if err != nil || temporary && info.Size() < pinBytes {
		return err
	}
	if temporary {
		p.pinned = append(p.pinned, file)
	}
	p.packed[idOf(info)] = header.Name
	return nil
}

func (p *packer) writeNumber(n int64) { p.write(binary.BigEndian.AppendUint64(nil, uint64(n))) }

// writeExtent writes zeros once a read has failed, since the member's size has been written already.
func (p *packer) writeExtent(file *os.File, e extent, readErr error) error {
	for done := int64(0); done < e.Length && p.err == nil; done += bufferBytes {
		chunk := p.buffer[:min(bufferBytes, e.Length-done)]
		if readErr == nil {
			_, readErr = file.ReadAt(chunk, e.Offset+done)
		}
		if readErr != nil {
			clear(chunk)
		}
		p.write(chunk)
	}
	return readErr
}

// finish returns the first failure to write.
func (p *packer) finish() error {
	p.begin(tar.Header{Name: checksumMember, Mode: 0o600, Size: checksumBytes, ModTime: time.Now().Truncate(time.Second)})
	p.write([]byte(p.digest.checksum()))
	if p.err != nil {
		return p.err
	}
	if err := p.tar.Close(); err != nil {
		return err
	}
	return p.out.Flush()
}
