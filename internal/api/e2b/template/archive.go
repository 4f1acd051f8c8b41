package template

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/util/fault"
)

// These bound one upload, and also all that one build copies.
const (
	maxBytes   = 2 << 30
	maxEntries = 100_000
	// maxNameBytes is Linux's limit on a path. maxIndexBytes bounds all of them together, which are held in memory.
	maxNameBytes, maxIndexBytes = 4095, 32 << 20
)

var errTooLarge = fault.Invalid.Errorf("The files to copy are more than %d GiB, or more than %d in number. Leave some out, or download them in a RUN step.",
	maxBytes>>30, maxEntries)

// budget counts what an archive holds.
type budget struct{ bytes, entries, indexBytes int64 }

func (b *budget) spend(name string, bytes int64) error {
	b.bytes, b.entries, b.indexBytes = b.bytes+min(bytes, maxBytes+1), b.entries+1, b.indexBytes+int64(len(name))
	if b.bytes > maxBytes || b.entries > maxEntries || b.indexBytes > maxIndexBytes {
		return errTooLarge
	}
	return nil
}

// A repacker turns a tar into a zip, whose entries can be listed and renamed without unpacking anything.
// The builder checks a zip again before it unpacks it, and refuses any entry below a link.
type repacker struct {
	out *zip.Writer
	// written reads back what out has flushed, which is size bytes.
	written io.ReaderAt
	size    int64
	// contents has each regular file's, for hard links to it.
	contents map[string]*io.SectionReader
	budget
}

// counter adds the bytes that it passes on to a total.
type counter struct {
	io.Writer
	total *int64
}

func (c counter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	*c.total += int64(n)
	return n, err
}

// tarReader tells a bad tar from a failure to write the zip.
type tarReader struct{ *tar.Reader }

func (r tarReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	return n, asBadTar(err)
}

func asBadTar(err error) error {
	if _, explained := errors.AsType[*fault.Error](err); err == nil || err == io.EOF || explained {
		return err
	}
	return fault.Invalid.Errorf("The upload is not a whole tar, plain or gzipped (%v). Send it again.", err)
}

// repack writes a tar, which may be gzipped, as a zip, and returns its size. It keeps names, permissions, contents and symbolic links.
func repack(to io.Writer, written io.ReaderAt, body io.Reader) (size int64, err error) {
	buffered := bufio.NewReader(io.LimitReader(body, 2*maxBytes))
	var plain io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		if plain, err = gzip.NewReader(buffered); err != nil {
			return 0, asBadTar(err)
		}
	}
	plain = io.LimitReader(plain, 2*maxBytes) // headers count against no other limit
	r := &repacker{written: written, contents: map[string]*io.SectionReader{}}
	r.out = zip.NewWriter(bufio.NewWriterSize(counter{to, &r.size}, 1<<20))
	for entries := (tarReader{tar.NewReader(plain)}); ; {
		header, err := entries.Next()
		if err == io.EOF {
			break
		} else if err != nil {
			return 0, asBadTar(err)
		}
		if err := r.add(header, entries); err != nil {
			return 0, err
		}
	}
	if _, err := io.Copy(io.Discard, plain); err != nil { // gzip's checksum is at the end
		return 0, asBadTar(err)
	}
	err = r.out.Close()
	return r.size, err
}

func (r *repacker) add(header *tar.Header, content io.Reader) error {
	name, mode, size := path.Clean(header.Name), header.FileInfo().Mode().Perm(), header.Size
	// The builder would read a backslash as a slash.
	if !fs.ValidPath(name) || strings.Contains(name, `\`) || len(name) > maxNameBytes {
		return fault.Invalid.Errorf("The upload has the path %.200q, which leaves its root, is too long, is not UTF-8 or holds a backslash. Rename it, or leave it out.", header.Name)
	}
	switch header.Typeflag {
	case tar.TypeReg:
	case tar.TypeDir:
		mode, size, content = mode|fs.ModeDir, 0, strings.NewReader("")
	case tar.TypeSymlink:
		mode, size, content = fs.ModeSymlink|fs.ModePerm, int64(len(header.Linkname)), strings.NewReader(header.Linkname)
	case tar.TypeLink:
		target := r.contents[path.Clean(header.Linkname)]
		if target == nil {
			return fault.Invalid.Errorf("The upload has the hard link %.200q, but no file before it that it links to.", name)
		}
		size, content = target.Size(), io.NewSectionReader(target, 0, target.Size())
	default:
		return fault.Invalid.Errorf("The upload has %.200q, which is not a file, a directory or a link. Leave it out.", name)
	}
	if err := r.spend(name, size); err != nil {
		return err
	}
	entry := &zip.FileHeader{Name: name, Method: zip.Store}
	entry.SetMode(mode)
	to, err := r.out.CreateHeader(entry)
	if err == nil {
		err = r.out.Flush()
	}
	if err != nil {
		return err
	}
	if mode.IsRegular() {
		r.contents[name] = io.NewSectionReader(r.written, r.size, size)
	}
	_, err = io.Copy(to, content)
	return err
}

// buildContext is the zip that a template is built from.
type buildContext struct {
	*zip.Writer
	budget
}

func (c *buildContext) addText(name, text string) error {
	to, err := c.Create(name)
	if err == nil {
		_, err = io.WriteString(to, text)
	}
	return err
}

// stage puts an upload under dir, and returns the arguments of the COPY that takes it to its destination.
//
// The SDK has matched the pattern already, by rules that are not Docker's, and has named each file by its path in the user's
// directory. So the files are taken as they are, less the directories before the pattern's first wildcard.
func (c *buildContext) stage(dir string, files []*zip.File, pattern, destination string) (source, _ string, err error) {
	files = withoutThoseBelowLinks(files)
	base := baseOf(path.Clean(strings.ReplaceAll(pattern, `\`, "/")), files)
	relative := func(file *zip.File) string { return strings.TrimPrefix(file.Name, base+"/") }
	source = dir + "/"
	if len(files) == 1 && !files[0].Mode().IsDir() && !strings.Contains(relative(files[0]), "/") {
		// As in Docker, a single file takes the destination's name, unless that is a directory.
		name := path.Base(destination)
		if files[0].Mode().IsRegular() {
			source += "*"
		} else if !strings.HasSuffix(destination, "/") && name != "." && name != ".." { // COPY would follow a link that it named
			relative, destination = func(*zip.File) string { return name }, path.Dir(destination)+"/"
		}
	}
	top := &zip.FileHeader{Name: dir + "/"}
	top.SetMode(fs.ModeDir | 0o755)
	if _, err := c.CreateHeader(top); err != nil {
		return "", "", err
	}
	for _, file := range files {
		if file.Name == base {
			continue
		}
		renamed := *file
		renamed.Name = dir + "/" + relative(file)
		if strings.Contains(renamed.Name, `\`) {
			return "", "", fault.Invalid.Errorf("A link cannot be copied to %.200q, whose name holds a backslash.", relative(file))
		}
		if err := c.spend(renamed.Name, int64(file.UncompressedSize64)); err != nil { //nolint:gosec // repack has bounded it
			return "", "", err
		}
		if err := c.Copy(&renamed); err != nil {
			return "", "", err
		}
	}
	return source, destination, nil
}

// withoutThoseBelowLinks drops what the SDKs' patterns reach through a link to a directory, such as a venv's lib64.
func withoutThoseBelowLinks(files []*zip.File) []*zip.File {
	links := map[string]bool{}
	for _, file := range files {
		if file.Mode().Type() == fs.ModeSymlink {
			links[file.Name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(files), func(file *zip.File) bool {
		for dir := path.Dir(file.Name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if links[dir] {
				return true
			}
		}
		return false
	})
}

// baseOf returns the deepest directory of a pattern that holds all the files. A part with a wildcard names none.
func baseOf(pattern string, files []*zip.File) string {
	outside := func(file *zip.File) bool {
		return !strings.HasPrefix(file.Name, pattern+"/") && (file.Name != pattern || !file.Mode().IsDir())
	}
	for pattern != "." && pattern != "/" && slices.ContainsFunc(files, outside) {
		pattern = path.Dir(pattern)
	}
	return pattern
}
