package artifact

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
)

const copyBufferBytes = 64 << 10

// Digest returns a SHA-256, in hex, of the entries' paths, modes, link targets
// and present contents. Times, owners and the place of Root do not count.
func (f *Files) Digest() (string, error) {
	sum := sha256.New()
	buffer := make([]byte, copyBufferBytes)
	for _, entry := range f.Entries {
		var content []byte
		if entry.Mode.IsRegular() {
			fileSum := sha256.New()
			if err := f.copyFile(fileSum, entry.Path, buffer); err != nil {
				return "", unreadable(err)
			}
			content = fileSum.Sum(nil)
		}
		// Quoting keeps one field from running into the next.
		sum.Write(fmt.Appendf(nil, "%q %o %q %x\n", entry.Path, uint32(entry.Mode), entry.LinkTarget, content))
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// Stamp returns a value that changes whenever one of the files is written, even if it is then put back as it was. It reads none of them.
func (f *Files) Stamp() string {
	sum := sha256.New()
	for _, entry := range f.Entries {
		if entry.Mode.IsRegular() && !f.InMemory(entry.Path) {
			if info, err := os.Stat(hostPath(f.Root, entry.Path)); err == nil {
				sum.Write(fmt.Appendln(nil, entry.Path, info.Size(), ChangeTime(info)))
			}
		}
	}
	return string(sum.Sum(nil))
}

func (f *Files) copyFile(w io.Writer, name string, buffer []byte) error {
	file, err := f.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// The wrapper hides File.WriteTo, which would allocate a buffer for each file.
	_, err = io.CopyBuffer(w, struct{ io.Reader }{file}, buffer)
	return err
}
