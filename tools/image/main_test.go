package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/sandpit/sandpit/internal/testkit"
)

// program is the header of one for that processor. e2e/cluster runs an image of the real ones.
func program(t *testing.T, machine elf.Machine) string {
	header := elf.Header64{Machine: uint16(machine), Version: uint32(elf.EV_CURRENT)}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	return string(testkit.Must(binary.Append(nil, binary.LittleEndian, header))(t))
}

func inputs(t *testing.T) options {
	arm := program(t, elf.EM_AARCH64)
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"sandpit": arm, "sandpit-guest": arm, "sandpit-runsc": arm, "licence": "ours", "notices": "theirs",
	})
	testkit.WriteCertificate(t, filepath.Join(dir, "ca.pem"), filepath.Join(dir, "key.pem"))
	return options{
		tag: "localhost/sandpit:test", version: "1.2.0", output: filepath.Join(dir, "image.tar"), programs: dir,
		licence: filepath.Join(dir, "licence"), notices: filepath.Join(dir, "notices"), roots: filepath.Join(dir, "*.pem"),
	}
}

func TestImage(t *testing.T) {
	o := inputs(t)
	testkit.Check(t, run(o))
	image := testkit.Must(tarball.ImageFromPath(o.output, nil))(t)
	testkit.Check(t, validate.Image(image))
	if config := testkit.Must(image.ConfigFile())(t); config.Architecture != "arm64" || config.Config.User != "65532:65532" {
		t.Errorf("the image is for %s, and runs as %q", config.Architecture, config.Config.User)
	}

	modes, contents := map[string]int64{}, map[string]string{}
	for files := tar.NewReader(mutate.Extract(image)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		testkit.Check(t, err)
		name := strings.TrimSuffix(header.Name, "/")
		modes[name], contents[name] = header.Mode, string(testkit.Must(io.ReadAll(files))(t))
	}
	for name, want := range map[string]int64{"tmp": 0o1777, "usr/bin/sandpit": 0o755, "usr/bin/sandpit-guest": 0o755, "usr/bin/sandpit-runsc": 0o755} {
		if modes[name] != want {
			t.Errorf("%s has the mode %o, want %o", name, modes[name], want)
		}
	}
	for name, want := range map[string]string{
		docDir + "/LICENSE": "ours", docDir + "/THIRD-PARTY-NOTICES": "theirs",
		"etc/ssl/certs/ca-certificates.crt": string(testkit.Must(os.ReadFile(filepath.Join(o.programs, "ca.pem")))(t)), // and not its key
	} {
		if contents[name] != want {
			t.Errorf("%s holds %q, want %q", name, contents[name], want)
		}
	}

	first := testkit.Must(os.ReadFile(o.output))(t)
	if testkit.Check(t, run(o)); !bytes.Equal(first, testkit.Must(os.ReadFile(o.output))(t)) {
		t.Error("the same files gave another image")
	}
}

func TestRefusals(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"GOOS=linux make image":      {"sandpit": "a program for macOS"},
		"must all be for amd64":      {"sandpit": program(t, elf.EM_X86_64)},
		"make image CA_CERTIFICATES": {"ca.pem": ""},
	} {
		o := inputs(t)
		testkit.WriteTree(t, o.programs, files)
		if err := run(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
