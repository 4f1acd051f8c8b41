package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"os"

	"github.com/moby/moby/client"
)

// initName is a file at the top of the root, so that no link or volume of the image can be in its way.
const initName = ".sandpit-init"

var architectures = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}

// initProgram is held in memory, so that a rebuild of sandpit cannot change it while we run.
type initProgram struct {
	path         string
	architecture string
	digest       [sha256.Size]byte
	archive      []byte
}

func loadInit(path string) (*initProgram, error) {
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	header, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || architectures[header.Machine] == "" {
		return nil, fmt.Errorf("%s is not a program for linux/amd64 or linux/arm64\n"+
			"It runs inside the containers, so build ./cmd/sandpit-guest with GOOS=linux", path)
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	headerErr := writer.WriteHeader(&tar.Header{Name: initName, Mode: 0o555, Size: int64(len(program))})
	_, err = writer.Write(program)
	if err := errors.Join(headerErr, err, writer.Close()); err != nil {
		return nil, err
	}
	return &initProgram{path, architectures[header.Machine], sha256.Sum256(program), archive.Bytes()}, nil
}

// copyInto works where a bind mount would not: with an engine that cannot see this machine's files.
func (p *initProgram) copyInto(ctx context.Context, engine *client.Client, container string) error {
	_, err := engine.CopyToContainer(ctx, container, client.CopyToContainerOptions{
		DestinationPath:           "/",
		Content:                   bytes.NewReader(p.archive),
		AllowOverwriteDirWithFile: true,
	})
	return err
}
