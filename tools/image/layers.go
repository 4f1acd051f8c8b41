package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	programDir = "usr/bin"
	homeDir    = "var/lib/sandpit"
	docDir     = "usr/share/doc/sandpit"
	// userID is the gateway's. The chart runs workers as root.
	userID = 65532
)

// programs leaves out sandpit-helper, which only a client of AWS sends anywhere.
var programs = []string{"sandpit-runsc", "sandpit-guest", "sandpit"}

// layersOf gives each program a layer, since most releases change only the last.
func layersOf(o options) ([]v1.Layer, error) {
	roots, err := readRoots(o.roots)
	if err != nil {
		return nil, err
	}
	base := newArchive()
	base.addDir("tmp", 0o1777, 0)
	base.addDir(homeDir, 0o700, userID)
	base.addFile("etc/passwd", 0o644, fmt.Appendf(nil, "root:x:0:0::/%s:\nsandpit:x:%d:%[2]d::/%[1]s:\n", homeDir, userID))
	base.addFile("etc/group", 0o644, fmt.Appendf(nil, "root:x:0:\nsandpit:x:%d:\n", userID))
	base.addFile("etc/ssl/certs/ca-certificates.crt", 0o644, roots)
	base.addFile(docDir+"/CA-CERTIFICATES", 0o644, []byte(rootsNotice))
	base.copyFile(docDir+"/LICENSE", 0o644, o.licence)
	base.copyFile(docDir+"/THIRD-PARTY-NOTICES", 0o644, o.notices)

	archives := []*archive{base}
	for _, program := range programs {
		a := newArchive()
		a.copyFile(path.Join(programDir, program), 0o755, filepath.Join(o.programs, program))
		archives = append(archives, a)
	}
	layers := make([]v1.Layer, len(archives))
	for i, a := range archives {
		if layers[i], err = a.layer(); err != nil {
			return nil, err
		}
	}
	return layers, nil
}

// processorOf reads it from the programs themselves, so that the image cannot claim another.
func processorOf(dir string) (processor string, _ error) {
	for _, program := range programs {
		file, err := elf.Open(filepath.Join(dir, program))
		if err != nil {
			return "", fmt.Errorf("%s is not built for Linux: %w\nRun: GOOS=linux make image", program, err)
		}
		found := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[file.Machine]
		file.Close()
		if found == "" || (processor != "" && found != processor) {
			return "", fmt.Errorf("%s is built for %s, but the programs must all be for amd64 or all for arm64", program, file.Machine)
		}
		processor = found
	}
	return processor, nil
}

// An archive is a layer being written. It holds no times, so the same files give the same digest.
type archive struct {
	buffer bytes.Buffer
	tar    *tar.Writer
	dirs   map[string]bool
	err    error
}

func newArchive() *archive {
	a := &archive{dirs: map[string]bool{".": true}}
	a.tar = tar.NewWriter(&a.buffer)
	return a
}

func (a *archive) add(header tar.Header, content []byte) {
	if parent := path.Dir(strings.TrimSuffix(header.Name, "/")); !a.dirs[parent] {
		a.addDir(parent, 0o755, 0)
	}
	header.Size = int64(len(content))
	headerErr := a.tar.WriteHeader(&header)
	_, err := a.tar.Write(content)
	a.err = errors.Join(a.err, headerErr, err)
}

func (a *archive) addDir(name string, mode int64, owner int) {
	a.dirs[name] = true
	a.add(tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode, Uid: owner, Gid: owner}, nil)
}

func (a *archive) addFile(name string, mode int64, content []byte) {
	a.add(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, content)
}

func (a *archive) copyFile(name string, mode int64, source string) {
	content, err := os.ReadFile(source)
	a.err = errors.Join(a.err, err)
	a.addFile(name, mode, content)
}

func (a *archive) layer() (v1.Layer, error) {
	if err := errors.Join(a.err, a.tar.Close()); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(a.buffer.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
}
