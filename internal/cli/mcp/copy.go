package mcp

import (
	"bufio"
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/guest/exclude"
	"github.com/sandpit/sandpit/internal/guest/tree"
	"github.com/sandpit/sandpit/internal/guest/tree/tarball"
)

const (
	copyInDescription = `Copy a file or a folder from the user's computer into the machine. A folder's contents go into path.
Only %s is shared.`
	copyOutDescription = `Copy a file or a folder from the machine to the user's computer. A folder's contents go into host_path.
Files of the same name are replaced, and none is deleted. Only %s is shared.`
)

type copyInput struct {
	HostPath string   `json:"host_path" jsonschema:"the path on the user's computer, relative to the shared folder; . is all of it"`
	Path     string   `json:"path" jsonschema:"the path in the machine"`
	Exclude  []string `json:"exclude,omitempty" jsonschema:"what to leave out, as in a .dockerignore file, such as node_modules or **/*.log"`
}

// hostName returns HostPath below the folder.
func (in copyInput) hostName(shared folder) (string, error) {
	if in.Path == "" {
		return "", errors.New(`give a path in the machine; "." is the working directory`)
	}
	return shared.relative(in.HostPath)
}

// namesDirectory reports whether HostPath ends as only a directory's can.
func (in copyInput) namesDirectory() bool {
	_, last := filepath.Split(in.HostPath)
	return last == "" || last == "."
}

type copyInOutput struct {
	Copied string `json:"copied" jsonschema:"the whole path on the user's computer"`
}

func (m *machine) copyIn(ctx context.Context, in copyInput) (out copyInOutput, err error) {
	shared := folder(m.options.Dir)
	name, err := in.hostName(shared)
	if err != nil {
		return out, err
	}
	err = m.use(ctx, func(vm *client.MicroVM) error {
		m.copying.Lock()
		defer m.copying.Unlock()
		from, info, err := shared.source(name)
		if err != nil {
			return err
		}
		out.Copied = from
		to := in.Path
		if info.IsDir() {
			from, to = from+string(filepath.Separator)+".", to+"/"
		}
		return vm.UploadWith(ctx, from, to, client.CopyOptions{Exclude: in.Exclude, User: m.options.User})
	})
	return out, err
}

type copyOutOutput struct {
	Files   int      `json:"files"`
	Bytes   int64    `json:"bytes"`
	Skipped []string `json:"skipped,omitempty" jsonschema:"the first of what was left out for the user's safety: .git, and links that lead out of the shared folder"`
}

func (m *machine) copyOut(ctx context.Context, in copyInput) (out copyOutOutput, err error) {
	shared := folder(m.options.Dir)
	name, err := in.hostName(shared)
	if err != nil {
		return out, err
	}
	excluded, err := exclude.New(in.Exclude)
	if err != nil {
		return out, err
	}
	err = m.use(ctx, func(vm *client.MicroVM) error {
		m.copying.Lock()
		defer m.copying.Unlock()
		info, err := vm.Stat(ctx, in.Path)
		if err != nil {
			return err
		}
		from, to := in.Path, name
		if info.IsDir() {
			from += "/."
		} else if there, err := os.Lstat(filepath.Join(string(shared), name)); err == nil && there.IsDir() || in.namesDirectory() {
			to = path.Join(name, tree.TopName(from))
		}
		archive, err := vm.OpenArchive(ctx, from, in.Exclude...)
		if err != nil {
			return err
		}
		defer archive.Close()
		out, err = shared.unpack(tarball.ReadWhole(bufio.NewReader(archive)), tree.TopName(from), to, excluded.Has)
		return err
	})
	return out, err
}
